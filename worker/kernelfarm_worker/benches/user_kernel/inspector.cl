// Each kernel sets the flag if it finds a difference. A group takes one chunk, with its threads side by side.
#define FIRST ((long)get_group_id(0) * CHUNK)
#define EACH_OF_CHUNK(at, count) for (long at = FIRST + get_local_id(0); at < min(count, FIRST + CHUNK); at += THREADS)

kernel void differ(global const uchar *seen, global const uchar *expected, long count, global int *flag) {
  EACH_OF_CHUNK(at, count) if (seen[at] != expected[at]) *flag = 1;
}

// A NaN fails the comparison, and is then judged on the host.
#define FAR(name, number, element, read)                                                                       \
  kernel void name(global const element *seen, global const element *expected, long count, global int *flag,   \
                   number atol, number rtol) {                                                                 \
    EACH_OF_CHUNK(at, count) {                                                                                 \
      const number right = read(at, expected);                                                                 \
      if (!(isfinite(right) && fabs(read(at, seen) - right) <= atol + rtol * fabs(right))) *flag = 1;          \
    }                                                                                                          \
  }
#define PLAIN(at, elements) elements[at]
#define BFLOAT16(at, elements) as_float((uint)elements[at] << 16)

FAR(far_float32, float, float, PLAIN)
FAR(far_float16, float, half, vload_half)
FAR(far_bfloat16, float, ushort, BFLOAT16)
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
FAR(far_float64, double, double, PLAIN)
#endif
