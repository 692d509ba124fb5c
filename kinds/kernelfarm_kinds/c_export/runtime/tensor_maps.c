/* Descriptors for NVIDIA's tensor memory accelerator. Only libcuda can encode them, so it is loaded if it is there. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

enum { KEPT = 1024, MAP_BYTES = 128, PCI_BUS = 0x4008, PCI_SLOT = 0x4009, PCI_DOMAIN = 0x400A };
enum { NO_INTERLEAVE = 0, SWIZZLE_128_BYTES = 3, PROMOTE_128_BYTES = 2, FILL_WITH_ZEROS = 0 };

/* Its owners are the mapper and the buffer. With only one left, the address no longer holds. */
typedef struct { atomic_int owners; cl_mem buffer; cl_ulong address; } known_buffer;

struct kf_mapper {
  int card;
  void *context;
  int (*push)(void *), (*pop)(void **), (*release)(int);
  int (*encode)(void *, int, unsigned, void *, const uint64_t *, const uint64_t *, const uint32_t *, const uint32_t *,
                int, int, int, int);
  cl_kernel address_of;
  cl_mem cell;
  known_buffer *buffers[KEPT];
  struct { unsigned char content[MAP_BYTES]; cl_mem buffer; } maps[KEPT];
  size_t buffers_seen, maps_made;
};

static void CL_CALLBACK disown(cl_mem buffer, void *known) {
  (void)buffer;
  if (known && atomic_fetch_sub(&((known_buffer *)known)->owners, 1) == 1) free(known);
}

static int find(void *driver, const char *name, void *function) {
  void *found = dlsym(driver, name);
  memcpy(function, &found, sizeof found);
  return found != NULL;
}

static int reach_card(kf_mapper *mapper, cl_device_id device) {
  int (*start)(unsigned), (*card_at)(int *, const char *), (*retain)(void **, int);
  cl_uint domain = 0, bus, slot;
  char place[40];
  if (clGetDeviceInfo(device, PCI_BUS, sizeof bus, &bus, NULL)) return 0;
  if (clGetDeviceInfo(device, PCI_SLOT, sizeof slot, &slot, NULL)) return 0;
  clGetDeviceInfo(device, PCI_DOMAIN, sizeof domain, &domain, NULL);
  snprintf(place, sizeof place, "%04x:%02x:%02x.0", domain, bus, slot);
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  return driver && find(driver, "cuInit", &start) && find(driver, "cuDeviceGetByPCIBusId", &card_at) &&
         find(driver, "cuDevicePrimaryCtxRetain", &retain) && find(driver, "cuTensorMapEncodeTiled", &mapper->encode) &&
         find(driver, "cuDevicePrimaryCtxRelease_v2", &mapper->release) &&
         find(driver, "cuCtxPushCurrent_v2", &mapper->push) && find(driver, "cuCtxPopCurrent_v2", &mapper->pop) &&
         !start(0) && !card_at(&mapper->card, place) && !retain(&mapper->context, mapper->card);
}

kf_mapper *kf_open_mapper(kf_library *library) {
  const char *source = "kernel void address_of(global uchar *buffer, global ulong *address) { *address = (ulong)buffer; }";
  kf_mapper *mapper = calloc(1, sizeof *mapper);
  if (mapper && reach_card(mapper, library->device)) {
    cl_program program = clCreateProgramWithSource(library->context, 1, &source, NULL, NULL);
    if (program && !clBuildProgram(program, 1, &library->device, "", NULL, NULL))
      mapper->address_of = clCreateKernel(program, "address_of", NULL);
    if (program) clReleaseProgram(program);
    mapper->cell = clCreateBuffer(library->context, CL_MEM_WRITE_ONLY, sizeof(cl_ulong), NULL, NULL);
    if (mapper->address_of && mapper->cell) return mapper;
  }
  kf_close_mapper(mapper);
  return NULL;
}

void kf_close_mapper(kf_mapper *mapper) {
  if (!mapper) return;
  for (size_t at = 0; at < KEPT; at++) {
    disown(NULL, mapper->buffers[at]);
    if (mapper->maps[at].buffer) clReleaseMemObject(mapper->maps[at].buffer);
  }
  if (mapper->address_of) clReleaseKernel(mapper->address_of);
  if (mapper->cell) clReleaseMemObject(mapper->cell);
  if (mapper->context) mapper->release(mapper->card);
  free(mapper);
}

/* OpenCL hides it from the host, but not from a kernel. Asking waits for the queue, so the answer is kept. */
static cl_ulong address_of(kf_library *library, cl_mem buffer) {
  kf_mapper *mapper = library->mapper;
  for (size_t at = 0; at < KEPT && mapper->buffers[at]; at++)
    if (mapper->buffers[at]->buffer == buffer && mapper->buffers[at]->owners == 2) return mapper->buffers[at]->address;
  const size_t one = 1;
  cl_ulong address = 0;
  cl_int code = clSetKernelArg(mapper->address_of, 0, sizeof buffer, &buffer);
  if (!code) code = clSetKernelArg(mapper->address_of, 1, sizeof mapper->cell, &mapper->cell);
  if (!code) code = clEnqueueNDRangeKernel(library->queue, mapper->address_of, 1, NULL, &one, &one, 0, NULL, NULL);
  if (!code) code = clEnqueueReadBuffer(library->queue, mapper->cell, CL_TRUE, 0, sizeof address, &address, 0, NULL, NULL);
  known_buffer *known = kf_passed(library, code, "finding a buffer's address") ? malloc(sizeof *known) : NULL;
  if (known) {
    *known = (known_buffer){2, buffer, address};
    if (clSetMemObjectDestructorCallback(buffer, disown, known)) known->owners = 1;
    known_buffer **place = &mapper->buffers[mapper->buffers_seen++ % KEPT];
    disown(NULL, *place);
    *place = known;
  }
  return address;
}

cl_mem kf_tensor_map(kf_run *run, cl_mem matrix, int element_bytes, int64_t offset, unsigned rank,
                     const uint64_t *extents, const uint64_t *stride_bytes, const uint32_t *box) {
  kf_library *library = run->library;
  kf_mapper *mapper = library->mapper;
  const cl_ulong start = library->status ? 0 : address_of(library, matrix) + (cl_ulong)(offset * element_bytes);
  if (library->status || !kf_passed(library, mapper->push(mapper->context), "cuCtxPushCurrent")) return NULL;
  /* Elements only travel, so CUDA's unsigned type of their size stands for every type. */
  const int type = element_bytes == 8 ? 4 : element_bytes / 2;
  const uint32_t steps[] = {1, 1, 1, 1, 1};
  _Alignas(MAP_BYTES) unsigned char content[MAP_BYTES] = {0};
  void *popped;
  cl_int code = mapper->encode(content, type, rank, (void *)(uintptr_t)start, extents, stride_bytes, box, steps,
                               NO_INTERLEAVE, SWIZZLE_128_BYTES, PROMOTE_128_BYTES, FILL_WITH_ZEROS);
  mapper->pop(&popped);
  if (!kf_passed(library, code, "cuTensorMapEncodeTiled")) return NULL;
  /* The oldest few are passed over, as this product's next map may take their place. */
  for (size_t age = 1; age <= mapper->maps_made && age < KEPT - 8; age++) {
    const size_t at = (mapper->maps_made - age) % KEPT;
    if (!memcmp(mapper->maps[at].content, content, MAP_BYTES)) return mapper->maps[at].buffer;
  }
  cl_mem buffer = clCreateBuffer(library->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, MAP_BYTES, content, &code);
  if (!kf_passed(library, code, "making a tensor map")) return NULL;
  const size_t at = mapper->maps_made++ % KEPT;
  if (mapper->maps[at].buffer) clReleaseMemObject(mapper->maps[at].buffer);
  memcpy(mapper->maps[at].content, content, MAP_BYTES);
  return mapper->maps[at].buffer = buffer;
}
