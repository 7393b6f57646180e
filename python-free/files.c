#include "files.h"

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

const char *mapFile(const char *path, size_t *size) {
  struct stat status;
  int file = open(path, O_RDONLY);
  if (file < 0 || fstat(file, &status) != 0)
    err(1, "%s", path);
  *size = status.st_size;
  if (!S_ISREG(status.st_mode) || *size == 0)
    errx(1, "%s is empty, or is no file", path);
  const char *bytes = mmap(NULL, *size, PROT_READ, MAP_PRIVATE, file, 0);
  if (bytes == MAP_FAILED)
    err(1, "%s", path);
  close(file);
  return bytes;
}

char *copyJson(const char *text, size_t size) {
  char *json = calloc(size + 1, 1), *kept = json;
  if (!json)
    err(1, "%zu bytes of JSON", size);
  int inString = 0;
  for (const char *end = text + size; text < end; ++text) {
    if (*text == '\\' && text + 1 < end)
      *kept++ = *text++;
    else if (*text == '"')
      inString = !inString;
    else if (!inString && strchr(" \t\r\n", *text))
      continue;
    *kept++ = *text;
  }
  return json;
}

const char *skipValue(const char *text) {
  size_t depth = 0;
  int inString = 0;
  for (; *text; ++text) {
    if (*text == '"')
      inString = !inString;
    else if (inString)
      text += *text == '\\' && text[1];
    else if (strchr("{[", *text))
      ++depth;
    else if (depth == 0 && strchr(",:}]", *text))
      break;
    else if (strchr("}]", *text))
      --depth;
  }
  return text;
}

const char *findMember(const char *text, const char *key) {
  size_t length = strlen(key);
  if (*text != '{')
    return "";
  do {
    const char *colon = skipValue(++text);
    if (*colon != ':')
      return "";
    if ((size_t)(colon - text) == length + 2 && !memcmp(text + 1, key, length))
      return colon + 1;
    text = skipValue(colon + 1);
  } while (*text == ',');
  return "";
}
