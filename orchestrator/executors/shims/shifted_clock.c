/* The stand-in for a second run: the clock is SHIFT seconds ahead, and so is each file since ORCH_SINCE.
 *
 * It makes its own system calls, since an allocator may ask the time before dlsym can work. */
#include "stand_in.c"

#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>

static long kernel(long number, long a, long b, long c, long d, long e, long f) {
#if defined(__x86_64__)
  register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                   : "rcx", "r11", "memory");
  return number;
#elif defined(__aarch64__)
  register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c,
                   x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
  return x0;
#else
#error "no second runs on this processor"
#endif
}

/* A time that a program has copied from the shifted clock is not shifted again. */
static long of_a_file(long seconds) {
  const char *text = getenv("ORCH_SINCE");
  long since = text ? atol(text) : 0;
  return seconds >= since && (!text || seconds < since + SHIFT / 2) ? seconds + SHIFT : seconds;
}

static void shift_status(struct stat *status) {
  status->st_atime = of_a_file(status->st_atime);
  status->st_mtime = of_a_file(status->st_mtime);
  status->st_ctime = of_a_file(status->st_ctime);
}

/* The headers declare these names in ways that differ between releases of glibc. */
#define EXPORT(type, name, parameters) \
  type shifted_##name parameters __asm__(#name); \
  type shifted_##name parameters

EXPORT(long, syscall, (long number, long a, long b, long c, long d, long e, long f)) {
  long result = kernel(number, a, b, c, d, e, f);
  if (result < 0 && result > -4096) return errno = -result, -1;
  if (number == SYS_clock_gettime && (a == CLOCK_REALTIME || a == CLOCK_REALTIME_COARSE || a == CLOCK_TAI))
    *(long *)b += SHIFT;
  if (number == SYS_gettimeofday && a) *(long *)a += SHIFT;
  if (number == SYS_fstat) shift_status((struct stat *)b);
  if (number == SYS_newfstatat) shift_status((struct stat *)c);
#ifdef SYS_statx
  /* struct statx has four times of 16 bytes each, from its 64th byte on. */
  for (int at = 8; number == SYS_statx && at < 16; at += 2) ((long *)e)[at] = of_a_file(((long *)e)[at]);
#endif
  return result;
}

#define CALL(number, a, b, c, d, e) shifted_syscall(number, (long)(a), (long)(b), (long)(c), d, (long)(e), 0)

EXPORT(int, clock_gettime, (int clock, void *now)) { return CALL(SYS_clock_gettime, clock, now, 0, 0, 0); }
EXPORT(int, gettimeofday, (void *now, void *zone)) { return CALL(SYS_gettimeofday, now, zone, 0, 0, 0); }
EXPORT(int, timespec_get, (void *now, int base)) { return shifted_clock_gettime(CLOCK_REALTIME, now) ? 0 : base; }

EXPORT(long, time, (long *seconds)) {
  struct timespec now;
  shifted_clock_gettime(CLOCK_REALTIME, &now);
  return seconds ? *seconds = now.tv_sec : now.tv_sec;
}

EXPORT(int, ftime, (long *now)) { return now[1] = 0, shifted_time(now), 0; }

#ifdef SYS_statx
EXPORT(int, statx, (int at, char *path, int flags, unsigned mask, void *to)) {
  return CALL(SYS_statx, at, path, flags, mask, to);
}
#endif

#define STAT(at, path, flags) { return CALL(SYS_newfstatat, at, path, to, flags, 0); }
#define STATS(end) \
  EXPORT(int, stat##end, (char *path, void *to)) STAT(AT_FDCWD, path, 0) \
  EXPORT(int, lstat##end, (char *path, void *to)) STAT(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW) \
  EXPORT(int, fstat##end, (int file, void *to)) { return CALL(SYS_fstat, file, to, 0, 0, 0); } \
  EXPORT(int, fstatat##end, (int at, char *path, void *to, int flags)) STAT(at, path, flags) \
  EXPORT(int, __xstat##end, (int v, char *path, void *to)) STAT(AT_FDCWD, path, 0) \
  EXPORT(int, __lxstat##end, (int v, char *path, void *to)) STAT(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW) \
  EXPORT(int, __fxstat##end, (int v, int file, void *to)) { return CALL(SYS_fstat, file, to, 0, 0, 0); } \
  EXPORT(int, __fxstatat##end, (int v, int at, char *path, void *to, int flags)) STAT(at, path, flags)
STATS()
STATS(64)
