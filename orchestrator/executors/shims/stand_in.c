/* Stands in for compilers, git and CMake, and gives make more jobs.
 *
 * It is preloaded, so it starts inside the real program, by whatever name or path that was called. It asks the
 * coordinator what to do. If anything goes wrong it returns, and the program runs as it always would.
 * program_server.py has the other end. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static const char VARIABLE[] = "ORCH_CALLS="; /* the folder of the socket */
static const char FOLLOWED[] = "ORCH_FOLLOWED="; /* the process that has asked already */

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

static int may_matter(const char *name, int argc, char **argv) {
  if (!strcmp(name, "ninja")) return !strncmp(argv[argc - 1], "cmTC_", 5);
  if (!strcmp(name, "cmake")) return argc > 1 && strcmp(argv[1], "-E");
  return strstr(name, "cc") || strstr(name, "++") || strstr(name, "clang") || strstr(name, "fortran") ||
         strstr(name, "flang") || strstr(name, "asm") || !strcmp(name, "make") || !strcmp(name, "gmake") ||
         !strcmp(name, "git");
}

static int connect_in(const char *path) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  int folder = open(path, O_PATH | O_CLOEXEC), server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  /* Its own path may be too long. */
  snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/programs.sock", folder);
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

/* `details` has the mode and the mtime, or is empty. */
static int copy(const char *from, const char *to, const char *details) {
  struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}};
  unsigned mode;
  int source = open(from, O_RDONLY), target = open(to, O_WRONLY | O_CREAT | O_TRUNC, 0666);
  ssize_t copied;
  while ((copied = sendfile(target, source, NULL, 1 << 30)) > 0) continue;
  close(source);
  if (sscanf(details, "%o %ld %ld", &mode, &times[1].tv_sec, &times[1].tv_nsec) == 3)
    copied |= fchmod(target, mode) | futimens(target, times);
  return !close(target) && !copied;
}

/* The words are a verb, a path, a source and details. */
static int change(char **words) {
  char *verb = words[0], *path = words[1];
  if (!strcmp(verb, "remove")) return !remove(path) || errno == ENOENT;
  if (!strcmp(verb, "mkdir")) return !mkdir(path, 0777) || errno == EEXIST;
  unlink(path);
  return !strcmp(verb, "link") ? !symlink(words[2], path) : copy(words[2], path, words[3]);
}

/* The words are the exit status, the two outputs, and the changes to files. */
static void finish(char **words) {
  for (char **next = words + 3; *next; next += 4)
    if (!change(next)) {
      if (next == words + 3) return;
      perror(next[1]);
      _exit(1);
    }
  fputs(words[1], stdout);
  fflush(stdout);
  fputs(words[2], stderr);
  _exit(atoi(words[0]));
}

static void start_followed(const char *program, char **argv, char **envp, int pipes[2][2]) {
  size_t count = 0;
  while (envp[count]) count++;
  char mark[64], *variables[count + 2], **next = variables;
  sprintf(*next++ = mark, "%s%d", FOLLOWED, getpid());
  for (; *envp; envp++)
    if (strncmp(*envp, FOLLOWED, strlen(FOLLOWED))) *next++ = *envp;
  *next = NULL;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(pipes[0][1], 1);
  dup2(pipes[1][1], 2);
  execve(program, argv, variables);
  _exit(127);
}

/* Runs the program as a child, and tells the coordinator what that printed and how it ended. */
static void follow(int server, const char *program, char **argv, char **envp) {
  int pipes[2][2], status, has_ended = 0;
  pid_t child = pipe2(pipes[0], O_CLOEXEC) || pipe2(pipes[1], O_CLOEXEC) ? -1 : fork();
  if (child < 0) return;
  if (!child) start_followed(program, argv, envp, pipes);
  struct pollfd ends[2];
  char *texts[2], piece[1 << 14];
  size_t sizes[2];
  FILE *kept[2];
  for (int at = 0; at < 2; at++) {
    close(pipes[at][1]);
    ends[at] = (struct pollfd){pipes[at][0], POLLIN};
    kept[at] = open_memstream(&texts[at], &sizes[at]);
  }
  /* A server that it has started may keep the pipes open. */
  while (ends[0].fd >= 0 || ends[1].fd >= 0) {
    if (poll(ends, 2, 100) <= 0) {
      if (has_ended) break;
      has_ended = waitpid(child, &status, WNOHANG) == child;
      continue;
    }
    for (int at = 0; at < 2; at++) {
      ssize_t size = ends[at].revents ? read(ends[at].fd, piece, sizeof piece) : -1;
      if (!size) ends[at].fd = -1;
      if (size <= 0) continue;
      fwrite(piece, 1, size, kept[at]);
      fwrite(piece, 1, size, at ? stderr : stdout);
      fflush(stdout);
    }
  }
  if (!has_ended && waitpid(child, &status, 0) != child) _exit(127);
  if (WIFSIGNALED(status)) {
    raise(WTERMSIG(status));
    _exit(128 + WTERMSIG(status));
  }
  /* Its caller must leave the files alone until the coordinator has read them, and hangs up. */
  if (!fclose(kept[0]) && !fclose(kept[1]) &&
      send_all(server, piece, sprintf(piece, "%d %zu %zu\n", WEXITSTATUS(status), sizes[0], sizes[1])) &&
      send_all(server, texts[0], sizes[0]) && send_all(server, texts[1], sizes[1]))
    recv(server, piece, 1, 0);
  _exit(WEXITSTATUS(status));
}

static char *value_of(const char *start, char **envp) {
  while (*envp && strncmp(*envp, start, strlen(start))) envp++;
  return *envp ? *envp + strlen(start) : NULL;
}

/* glibc passes these to a constructor. */
__attribute__((constructor)) static void stand_in(int argc, char **argv, char **envp) {
#ifdef __GLIBC__
  const char *program = (char *)getauxval(AT_EXECFN);
  if (program && !strcmp(base_name(program), "ldd")) leave_preload();
  if (!program || argc < 1 || !may_matter(base_name(argv[0]), argc, argv)) return;
  char *folder = value_of(VARIABLE, envp), *followed = value_of(FOLLOWED, envp), **words;
  int server = folder && !(followed && atoi(followed) == getpid()) ? connect_in(folder) : -1;
  if (server < 0) return;
  if (send_call(server, argc, argv, envp) && (words = receive(server)) && words[0]) {
    if (!strcmp(words[0], "exec")) execve(program, words + 1, envp);
    if (!strcmp(words[0], "done")) finish(words + 1);
    if (!strcmp(words[0], "follow")) follow(server, program, argv, envp);
    /* The programs that it starts do not ask again. It holds its slot until the socket closes. */
    folder[-2] = '_';
    if (!strcmp(words[0], "follow alone")) follow(server, program, argv, envp);
    return;
  }
  close(server);
#endif
}
