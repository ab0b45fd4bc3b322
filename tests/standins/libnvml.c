// NVML for two GPUs, which refuses calls outside its life and handles that it did not give.
static int started, gpus[2] = {120500, 30000};

static int answer(const int *gpu, int which, unsigned *out, unsigned value) {
  if (!started) return 1;
  if ((gpu != gpus && gpu != gpus + 1) || which != 0) return 2;
  *out = value;
  return 0;
}

int nvmlInit_v2(void) { return started++, 0; }
int nvmlShutdown(void) { return started--, 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return answer(gpus, 0, count, 2); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **gpu) { return *gpu = gpus + index, !started; }
int nvmlDeviceGetPowerUsage(int *gpu, unsigned *milliwatts) { return answer(gpu, 0, milliwatts, *gpu); }
int nvmlDeviceGetTemperature(int *gpu, int sensor, unsigned *out) { return answer(gpu, sensor, out, 60 + (gpu - gpus)); }
int nvmlDeviceGetClockInfo(int *gpu, int clock, unsigned *mhz) { return answer(gpu, clock, mhz, 1755); }
