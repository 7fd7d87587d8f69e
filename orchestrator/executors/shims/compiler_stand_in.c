/* Stands in for compilers, and gives make more jobs.
 *
 * It is preloaded, so it starts inside the real program, by whatever name or path that was called. It asks the
 * coordinator what to do. If anything goes wrong it returns, and the program runs as it always would.
 * compiler_server.py has the other end. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static const char VARIABLE[] = "ORCH_CALLS="; /* the folder of the socket */

static const char *base_name(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

/* ldd would list this library, and scripts bundle what it lists. Orch has put it last. */
static void leave_preload(void) {
  char *list = getenv("LD_PRELOAD"), *blank = list ? strrchr(list, ' ') : NULL;
  char *last = blank ? blank : list;
  if (last && strstr(last, "/orch-before-libasan.so")) *last = 0;
}

static int may_matter(const char *name) {
  return strstr(name, "cc") || strstr(name, "++") || strstr(name, "clang") || strstr(name, "fortran") ||
         strstr(name, "flang") || strstr(name, "asm") || !strcmp(name, "make") || !strcmp(name, "gmake");
}

static int connect_in(const char *path) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  int folder = open(path, O_PATH | O_CLOEXEC), server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  /* Its own path may be too long. */
  snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/compilers.sock", folder);
  int failed = connect(server, (struct sockaddr *)&address, sizeof address);
  close(folder);
  if (failed) close(server);
  return failed ? -1 : server;
}

static int send_all(int server, const char *data, size_t size) {
  for (ssize_t sent; size; data += sent, size -= sent)
    if ((sent = send(server, data, size, MSG_NOSIGNAL)) < 0) return 0;
  return 1;
}

/* Its size on a line, then words that each end in NUL. */
static int send_call(int server, int argc, char **argv, char **envp) {
  char folder[PATH_MAX], line[32], *call;
  size_t size;
  FILE *words = getcwd(folder, sizeof folder) ? open_memstream(&call, &size) : NULL;
  if (!words) return 0;
  fprintf(words, "%d%c%s%c%s%c%d%c", getpid(), 0, (char *)getauxval(AT_EXECFN), 0, folder, 0, argc, 0);
  for (; *argv; argv++) fprintf(words, "%s%c", *argv, 0);
  for (; *envp; envp++) fprintf(words, "%s%c", *envp, 0);
  return !fclose(words) && send_all(server, line, sprintf(line, "%zu\n", size)) && send_all(server, call, size);
}

/* The answer's words, up to a null pointer. It has none if it was cut short. */
static char **receive(int server) {
  FILE *answer = fdopen(dup(server), "r");
  char line[32], **words = NULL;
  if (answer && fgets(line, sizeof line, answer)) {
    size_t count = atoi(line), size;
    words = calloc(count + 1, sizeof *words);
    for (size_t at = 0; words && at < count; at++) {
      ssize_t length = getdelim(&words[at], &size, 0, answer);
      if (length < 1 || words[at][length - 1]) words = NULL;
    }
  }
  if (answer) fclose(answer);
  return words;
}

static int copy(const char *from, const char *to) {
  unlink(to);
  int source = open(from, O_RDONLY), target = open(to, O_WRONLY | O_CREAT | O_TRUNC, 0666);
  ssize_t copied;
  while ((copied = sendfile(target, source, NULL, 1 << 30)) > 0) continue;
  close(source);
  return !close(target) && !copied;
}

/* The words are what the compiler printed, then each file and its place. */
static void finish(char **words) {
  for (char **pair = words + 1; *pair; pair += 2)
    if (!copy(pair[0], pair[1])) return;
  fputs(words[0], stderr);
  _exit(0);
}

/* glibc passes these to a constructor. */
__attribute__((constructor)) static void stand_in(int argc, char **argv, char **envp) {
#ifdef __GLIBC__
  const char *program = (char *)getauxval(AT_EXECFN);
  if (program && !strcmp(base_name(program), "ldd")) leave_preload();
  if (!program || argc < 1 || !may_matter(base_name(argv[0]))) return;
  char **variable = envp, **words;
  while (*variable && strncmp(*variable, VARIABLE, strlen(VARIABLE))) variable++;
  int server = *variable ? connect_in(*variable + strlen(VARIABLE)) : -1;
  if (server < 0) return;
  if (send_call(server, argc, argv, envp) && (words = receive(server)) && words[0]) {
    if (!strcmp(words[0], "exec")) execve(program, words + 1, envp);
    if (!strcmp(words[0], "done")) finish(words + 1);
    /* The programs that it starts do not ask again. It holds its slot until the socket closes. */
    (*variable)[strlen(VARIABLE) - 2] = '_';
    return;
  }
  close(server);
#endif
}
