/* A safetensors file is the header's length in 8 bytes, a JSON header such as
   {"w": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]}}, and the
   data. */

#include "weights.h"

#include "driver.h"
#include "files.h"

#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static int readOffsets(const char *record, size_t *begin, size_t *end) {
  return sscanf(findMember(record, "data_offsets"), "[%zu,%zu]", begin, end) ==
         2;
}

/* Where the last tensor ends. */
static size_t findEnd(const char *text) {
  size_t last = 0, begin = 0, end = 0;
  while ((*text == '{' || *text == ',') &&
         *(text = skipValue(text + 1)) == ':') {
    if (readOffsets(text + 1, &begin, &end) && end > last)
      last = end;
    text = skipValue(text + 1);
  }
  return last;
}

static int says(const Weights *weights, const char *key, const char *quoted) {
  const char *value =
      findMember(findMember(weights->header, "__metadata__"), key);
  return strncmp(value, quoted, strlen(quoted)) == 0;
}

Weights openWeights(const char *path) {
  size_t size = 0;
  const char *file = mapFile(path, &size);
  uint64_t length = 0;
  if (size >= sizeof length)
    memcpy(&length, file, sizeof length);
  if (length == 0 || length > size - sizeof length)
    errx(1, "%s is not a whole safetensors file", path);
  Weights weights = {path, file + sizeof length + length,
                     copyJson(file + sizeof length, length),
                     size - sizeof length - length};
  /* The fingerprint covers every tensor's name, type, shape and layout. */
  if (!says(&weights, "version", "\"1\"") ||
      !says(&weights, "fingerprint", "\"" FINGERPRINT "\""))
    errx(1,
         "%s was not made for this program; give the weights.safetensors of "
         "the folder that it was built with",
         path);
  /* With bytes lost or added, every tensor after them has moved. */
  if (findEnd(weights.header) != weights.dataSize)
    errx(1, "%s is not as long as its header says; write it again", path);
  return weights;
}

int hasWeight(const Weights *weights, const char *name) {
  return *findMember(weights->header, name) != 0;
}

const void *findWeight(const Weights *weights, const char *name, size_t *size) {
  size_t begin = 0, end = 0;
  if (!readOffsets(findMember(weights->header, name), &begin, &end) ||
      begin > end)
    errx(1, "%s has no tensor %s", weights->path, name);
  *size = end - begin;
  return weights->data + begin;
}

void *loadWeight(const Weights *weights, const char *name, int layer) {
  char full[96];
  snprintf(full, sizeof full, name, layer);
  size_t size = 0;
  const void *bytes = findWeight(weights, full, &size);
  void *address = allocate(size);
  CUDA(cuMemcpyHtoD_v2(address, bytes, size));
  return address;
}
