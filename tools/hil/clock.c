// Preloaded, it shifts the time of day by the seconds in the file $HIL_CLOCK, and leaves monotonic time alone.
// libfaketime would do this, but it breaks time.sleep in Python 3.11.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static const int64_t none;
static const volatile int64_t *offset = &none;

__attribute__((constructor)) static void map_offset(void) {
  int file = open(getenv("HIL_CLOCK"), O_RDONLY);
  offset = mmap(NULL, sizeof *offset, PROT_READ, MAP_SHARED, file, 0);
  close(file);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
  static int (*real)(clockid_t, struct timespec *);
  int result = (real ?: (real = dlsym(RTLD_NEXT, "clock_gettime")))(clock, now);
  if (clock == CLOCK_REALTIME) now->tv_sec += *offset;
  return result;
}

// Python 3.10 times its locks by the time of day, and the kernel's has not moved.
int sem_timedwait(sem_t *semaphore, const struct timespec *deadline) {
  struct timespec real = {deadline->tv_sec - *offset, deadline->tv_nsec};
  return sem_clockwait(semaphore, CLOCK_REALTIME, &real);
}
