/* An argument that is declared in an arranged layout. */
typedef struct {
  const char *entry, *name;
  kstub_weight weight;
} kstub_arranged;

/* `all` ends in an element with no entry. */
static const kstub_arranged *kstub_find_arranged(const kstub_arranged *all,
                                                 const char *entry,
                                                 const char *name) {
  for (; entry && name && all->entry; ++all)
    if (!strcmp(all->entry, entry) && !strcmp(all->name, name))
      return all;
  return NULL;
}

static size_t kstub_arranged_size(const kstub_arranged *all, const char *entry,
                                  const char *name) {
  const kstub_arranged *found = kstub_find_arranged(all, entry, name);
  return found ? (size_t)kstub_arranged_bytes(&found->weight) : 0;
}

static kiln_status kstub_arrange_argument(const char *who,
                                          const kstub_arranged *all,
                                          const char *entry, const char *name,
                                          const void *plain, size_t plain_size,
                                          void *arranged,
                                          size_t arranged_size) {
  const kstub_arranged *found = kstub_find_arranged(all, entry, name);
  const kstub_weight *w;
  uintptr_t from = (uintptr_t)plain, to = (uintptr_t)arranged;
  int64_t plain_bytes, refused;
  if (!found)
    return kstub_fail(KILN_ERROR_ARGUMENT, who,
                      "no entry '%s' has an arranged argument '%s'",
                      entry ? entry : "", name ? name : "");
  w = &found->weight;
  plain_bytes = w->matrices * w->lines * kstub_line_bytes(w);
  if (!plain || !arranged)
    return kstub_fail(KILN_ERROR_ARGUMENT, who, "a buffer for '%s' is null",
                      name);
  if (plain_size != (size_t)plain_bytes ||
      arranged_size != (size_t)kstub_arranged_bytes(w))
    return kstub_fail(
        KILN_ERROR_ARGUMENT, who,
        "'%s' takes %lld bytes, and %lld once it is arranged, "
        "but the buffers have %llu and %llu",
        name, (long long)plain_bytes, (long long)kstub_arranged_bytes(w),
        (unsigned long long)plain_size, (unsigned long long)arranged_size);
  if (from < to + arranged_size && to < from + plain_size)
    return kstub_fail(KILN_ERROR_ARGUMENT, who,
                      "the two buffers for '%s' overlap", name);
  refused = kstub_find_refused(w, (const uint8_t *)plain);
  if (refused >= 0)
    return kstub_fail(KILN_ERROR_ARGUMENT, who,
                      "element %lld of line %lld of '%s' is out of range: %s",
                      (long long)(refused % w->length),
                      (long long)(refused / w->length), name,
                      kstub_scale_rule(w));
  kstub_arrange(w, (const uint8_t *)plain, (uint8_t *)arranged);
  return KILN_SUCCESS;
}
