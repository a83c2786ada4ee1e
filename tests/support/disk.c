// Preloaded into the server, this stands between it and wakeline.db and wakeline.db-wal. disk.mjs is the other half.
//
// Each write, truncation and sync is added to $TEST_DISK/record. Empty files in that folder are switches:
//
//   full                      writes fail with ENOSPC
//   sync-fails                syncs fail with EIO
//   sync-lies                 syncs report success and do nothing
//   die-in-db, die-in-wal     the process is killed as it begins to sync that file

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { OTHER = -1, DB, WAL };
enum { WRITE, TRUNCATE, SYNC, FAILED_SYNC };

// Held across a change and its record, so that the record has them in the order in which they happened.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int folder, record;

__attribute__((constructor)) static void begin(void) {
  folder = open(getenv("TEST_DISK"), O_DIRECTORY | O_CLOEXEC);
  record = openat(folder, "record", O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  if (record < 0) abort();
}

static int is_on(const char *name) { return faccessat(folder, name, F_OK, 0) == 0; }

static int file_of(int fd) {
  struct stat status;
  char link[32], path[PATH_MAX] = {0};
  if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) return OTHER;
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  if (readlink(link, path, sizeof path - 1) < 0) abort();
  const char *name = basename(path);
  return strcmp(name, "wakeline.db") == 0 ? DB : strcmp(name, "wakeline.db-wal") == 0 ? WAL : OTHER;
}

static void note(int kind, int file, off64_t at, const void *bytes, size_t count) {
  uint32_t head[] = {kind, file, at, count};
  struct iovec parts[] = {{head, sizeof head}, {(void *)bytes, count}};
  if (writev(record, parts, 2) != (ssize_t)(sizeof head + count)) abort();
}

static int fail(int code) {
  errno = code;
  return -1;
}

// With `at` negative, it writes at the descriptor's position.
static ssize_t write_at(int fd, const void *bytes, size_t count, off64_t at) {
  int file = file_of(fd), call = at < 0 ? SYS_write : SYS_pwrite64;
  if (file == OTHER) return syscall(call, fd, bytes, count, at);
  if (is_on("full")) return fail(ENOSPC);
  pthread_mutex_lock(&lock);
  ssize_t done = syscall(call, fd, bytes, count, at);
  if (done > 0) note(WRITE, file, at < 0 ? lseek64(fd, 0, SEEK_CUR) - done : at, bytes, done);
  pthread_mutex_unlock(&lock);
  return done;
}

// The record decides what survives, so the real disk is never asked to sync these two files.
static int sync_with(int call, int fd) {
  int file = file_of(fd);
  if (file == OTHER) return syscall(call, fd);
  pthread_mutex_lock(&lock);
  if (is_on(file == DB ? "die-in-db" : "die-in-wal")) raise(SIGKILL);
  off64_t covered = lseek64(record, 0, SEEK_END);
  pthread_mutex_unlock(&lock);

  // A sync takes time, in which a server that answers too early gets its answer out.
  usleep(1000);
  if (is_on("sync-lies")) return 0;
  int fails = is_on("sync-fails");
  pthread_mutex_lock(&lock);
  note(fails ? FAILED_SYNC : SYNC, file, covered, NULL, 0);
  pthread_mutex_unlock(&lock);
  return fails ? fail(EIO) : 0;
}

int ftruncate64(int fd, off64_t size) {
  int file = file_of(fd);
  pthread_mutex_lock(&lock);
  int outcome = syscall(SYS_ftruncate, fd, size);
  if (outcome == 0 && file != OTHER) note(TRUNCATE, file, size, NULL, 0);
  pthread_mutex_unlock(&lock);
  return outcome;
}

int ftruncate(int fd, off_t size) { return ftruncate64(fd, size); }
ssize_t write(int fd, const void *bytes, size_t count) { return write_at(fd, bytes, count, -1); }
ssize_t pwrite(int fd, const void *bytes, size_t count, off_t at) { return write_at(fd, bytes, count, at); }
ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t at) { return write_at(fd, bytes, count, at); }
int fsync(int fd) { return sync_with(SYS_fsync, fd); }
int fdatasync(int fd) { return sync_with(SYS_fdatasync, fd); }
