/* A stand-in for libnvidia-ml.so.1 with two cards. Card 0 is healthy. Card 1 is hot, busy with
   another process, on a narrow link, and supports few readings. Only the older names of the
   temperature and throttle calls exist, as in an older driver. Card 1 comes first on the bus.
   STUB_MIXED makes it another model, and STUB_MIG puts it in MIG mode. */
#include <stdlib.h>
#include <string.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };
typedef unsigned long long u64;
static int cards[2];
#define SECOND(card) ((card) == &cards[1])
#define GIVE(out, value) return *(out) = (value), OK

int nvmlInitWithFlags(unsigned flags) { return OK; }
const char *nvmlErrorString(int code) { return "stub error"; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return strcpy(text, "470.1"), OK; }
int nvmlSystemGetCudaDriverVersion(int *version) { GIVE(version, 11040); }
int nvmlDeviceGetCount_v2(unsigned *count) { GIVE(count, 2); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **card) { GIVE(card, &cards[index]); }

int nvmlDeviceGetName(int *card, char *text, unsigned size) {
  return strcpy(text, SECOND(card) && getenv("STUB_MIXED") ? "Other" : "Stub"), OK;
}

int nvmlDeviceGetUUID(int *card, char *text, unsigned size) {
  return strcpy(text, SECOND(card) ? "GPU-abbb" : "GPU-aaaa"), OK;
}

/* The bus number follows a 16-byte name and the domain. */
int nvmlDeviceGetPciInfo_v3(int *card, unsigned *pci) { GIVE(&pci[5], SECOND(card) ? 7 : 9); }

int nvmlDeviceGetMigMode(int *card, unsigned *now, unsigned *pending) {
  GIVE(now, SECOND(card) && getenv("STUB_MIG"));
}

int nvmlDeviceGetHandleByUUID(const char *uuid, int **card) {
  if (!strcmp(uuid, "GPU-aaaa")) GIVE(card, &cards[0]);
  if (!strcmp(uuid, "MIG-bbbb")) GIVE(card, &cards[1]);
  return NOT_FOUND;
}

int nvmlDeviceGetUtilizationRates(int *card, unsigned *rates) {
  if (SECOND(card)) return NOT_SUPPORTED;
  rates[1] = 40;
  GIVE(rates, 87);
}

int nvmlDeviceGetMemoryInfo(int *card, u64 *memory) {
  memory[0] = 16ULL << 30;
  GIVE(&memory[2], 3ULL << 30);
}

/* A version, then total, reserved, free and used. */
int nvmlDeviceGetMemoryInfo_v2(int *card, u64 *memory) {
  if (SECOND(card)) return NOT_SUPPORTED;
  GIVE(&memory[4], 2ULL << 30);
}

int nvmlDeviceGetPowerUsage(int *card, unsigned *mw) { GIVE(mw, 250500); }

int nvmlDeviceGetTotalEnergyConsumption(int *card, u64 *mj) {
  if (SECOND(card)) return NOT_SUPPORTED;
  GIVE(mj, 5000000000ULL);
}

int nvmlDeviceGetTemperature(int *card, int sensor, unsigned *c) { GIVE(c, SECOND(card) ? 91 : 60); }
int nvmlDeviceGetClockInfo(int *card, int kind, unsigned *mhz) { GIVE(mhz, SECOND(card) ? 900 : 1400); }
int nvmlDeviceGetCurrentClocksThrottleReasons(int *card, u64 *bits) { GIVE(bits, SECOND(card) ? 0x41 : 0x1); }
int nvmlDeviceGetCurrPcieLinkWidth(int *card, unsigned *lanes) { GIVE(lanes, SECOND(card) ? 4 : 16); }
int nvmlDeviceGetMaxPcieLinkWidth(int *card, unsigned *lanes) { GIVE(lanes, 16); }
int nvmlDeviceGetTopologyCommonAncestor(int *a, int *b, unsigned *level) { GIVE(level, 50); }
int nvmlDeviceGetP2PStatus(int *a, int *b, int index, unsigned *status) { GIVE(status, 1); }

int nvmlDeviceGetComputeRunningProcesses_v3(int *card, unsigned *count, unsigned *infos) {
  *count = SECOND(card);
  if (!SECOND(card)) return OK;
  if (!infos) return INSUFFICIENT_SIZE;
  GIVE(infos, 4242);
}
