/* Tuned matrix products on an OpenCL queue: D = alpha op(A) op(B) + beta C + bias, all column-major. */
#ifndef KERNELFARM_H
#define KERNELFARM_H

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif
#include <CL/cl.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  KF_OK,
  KF_BAD_INPUT,  /* the product is impossible, or its buffers are too small */
  KF_NO_KERNEL,  /* the library lacks the type */
  KF_BAD_DEVICE, /* the device cannot build a kernel, or gets a wrong answer from it */
  KF_FAILED      /* OpenCL, CUDA or malloc failed */
} kf_status;

/* All in elements. A leading dimension or a batch stride of 0 means the least that there can be. */
typedef struct {
  cl_mem buffer;
  size_t offset, leading, batch_stride;
  int shared; /* one matrix serves the whole batch */
} kf_matrix;

/* Start from zeros, and fill in what you need. */
typedef struct {
  const char *type;       /* as `kernelfarm tune --type` takes it: "S", "HHS", "BBS+bias" */
  const char *transposes; /* "NN", "NT", "TN" or "TT", with C for a conjugate transpose */
  size_t m, n, k, batch;  /* a batch of 0 counts as 1 */
  double alpha, beta, imaginary_alpha, imaginary_beta;
  kf_matrix a, b, c, d;   /* without a buffer of its own, C is D. It is not read when beta is 0 */
  cl_mem bias;            /* M elements of D's type */
  cl_mem scale_a, scale_b; /* one float each */
} kf_product;

/* It holds programs and scratch memory, so only one thread at a time may use it. */
typedef struct kf_library kf_library;

/* The device that the kernels were tuned on, or else the first of its kind. NULL if there is none. */
cl_device_id kf_best_device(void);

/* The queue must be in order. Close the library even if this fails. Kernels are built at their first use. */
kf_status kf_open(cl_command_queue queue, kf_library **library);
void kf_close(kf_library *library);

/* Queues the product, and returns before it is done. */
kf_status kf_gemm(kf_library *library, const kf_product *product);

/* Why the last call failed. After a kf_open that succeeded, it is empty or says why products may be slower here. */
const char *kf_message(const kf_library *library);

/* The hash of the kernel that a product gets, or NULL. `tensor_maps` says whether the host has libcuda. */
const char *kf_kernel_for(const kf_product *product, int tensor_maps);

#ifdef __cplusplus
}
#endif
#endif
