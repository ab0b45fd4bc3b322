// A delegate library that the real interpreter loads. It takes no ops, so they run on the CPU.
//
// FAKE_TPUS lists its devices, as in "usb:0 usb:1 pci:0". With FAKE_TPU_FAULT set to "create" or
// "prepare" it segfaults there, as one built for another TensorFlow does; "refuse" fails politely.
#include <signal.h>
#include <stdlib.h>
#include <string.h>

typedef struct Delegate {
  void* data;
  int (*prepare)(void* context, struct Delegate* delegate);
  void* unused[8];
} Delegate;

int open_devices;

static int fault_is(const char* name) {
  const char* fault = getenv("FAKE_TPU_FAULT");
  return fault && !strcmp(fault, name);
}

static int prepare(void* context, Delegate* delegate) {
  if (fault_is("prepare")) raise(SIGSEGV);
  return fault_is("refuse");
}

static int exists(const char* device) {
  const char* devices = getenv("FAKE_TPUS");
  if (device[0] != ':') return strstr(devices, device) != NULL;
  int count = 0;
  for (; *devices; ++devices) count += *devices == ':';
  return atoi(device + 1) < count;
}

const char* edgetpu_version(void) { return "BuildLabel(stand-in), RuntimeVersion(14)"; }

Delegate* tflite_plugin_create_delegate(char** keys, char** values, size_t count, void* report) {
  if (fault_is("create")) raise(SIGSEGV);
  if (count != 1 || strcmp(keys[0], "device")) abort();
  if (!exists(values[0])) return NULL;
  Delegate* delegate = calloc(1, sizeof(Delegate));
  delegate->prepare = prepare;
  ++open_devices;
  return delegate;
}

void tflite_plugin_destroy_delegate(Delegate* delegate) {
  open_devices -= delegate != NULL;
  free(delegate);
}
