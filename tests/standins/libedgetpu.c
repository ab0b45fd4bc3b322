// A delegate library that the real interpreter loads. It takes no ops, so they run on the CPU.
//
// FAKE_TPUS lists its devices, as in "usb-a usb-b pci-a", and FAKE_TPU_FOLDER keeps their state.
// As in libedgetpu:
// - A device serves one process at a time, which locks the file of its name.
// - USB devices that have no firmware yet are listed first, and opening one sends it firmware.
// - A USB error, here a file named "unplugged", aborts the process from a thread of the library's.
// With FAKE_TPU_FAULT set to "create" or "prepare" it segfaults there, as one built for another
// TensorFlow does; "refuse" fails politely, and "hang" never answers.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct Delegate {
  void* data;
  int (*prepare)(void* context, struct Delegate* delegate);
  void* unused[8];
} Delegate;

static int fault_is(const char* name) {
  const char* fault = getenv("FAKE_TPU_FAULT");
  return fault && !strcmp(fault, name);
}

static int prepare(void* context, Delegate* delegate) {
  if (fault_is("prepare")) raise(SIGSEGV);
  return fault_is("refuse");
}

static int open_state(const char* name, int flags) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("FAKE_TPU_FOLDER"), name);
  return open(path, O_RDWR | flags, 0600);
}

static int exists(const char* name) { return close(open_state(name, 0)) == 0; }

static void* watch_the_bus(void* unused) {
  while (!exists("unplugged")) usleep(5000);
  fputs("F driver/usb/usb_driver.cc] transfer in failed. USB transfer error 5\n", stderr);
  abort();
}

static const char* find(const char* device) {
  const size_t kind = strcspn(device, ":");
  int index = device[kind] ? atoi(device + kind + 1) : 0;
  for (int first = 1; first >= 0; --first) {
    char* rest = strdup(getenv("FAKE_TPUS"));
    for (const char* name; (name = strsep(&rest, " ")) && *name;) {
      const int lacks_firmware = !strncmp(name, "usb", 3) && !exists(name);
      if (lacks_firmware == first && !strncmp(name, device, kind) && index-- == 0) return name;
    }
  }
  return NULL;
}

const char* edgetpu_version(void) { return "BuildLabel(stand-in), RuntimeVersion(14)"; }

Delegate* tflite_plugin_create_delegate(char** keys, char** values, size_t count, void* report) {
  if (fault_is("create")) raise(SIGSEGV);
  while (fault_is("hang")) pause();
  if (count != 1 || strcmp(keys[0], "device")) abort();
  const char* name = find(values[0]);
  if (!name) return NULL;
  // This kind of lock belongs to an open file, so that looking at the file does not drop it.
  struct flock lock = {.l_type = F_WRLCK};
  if (fcntl(open_state(name, O_CREAT), F_OFD_SETLK, &lock)) return NULL;
  puts("A library may print.");
  fflush(stdout);
  pthread_t watcher;
  pthread_create(&watcher, NULL, watch_the_bus, NULL);
  Delegate* delegate = calloc(1, sizeof(Delegate));
  delegate->prepare = prepare;
  return delegate;
}

void tflite_plugin_destroy_delegate(Delegate* delegate) { free(delegate); }
