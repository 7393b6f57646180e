//===- StubText.h - The files of Stub/, embedded by the build -------------===//

#ifndef KILN_LIB_TARGET_STUBTEXT_H
#define KILN_LIB_TARGET_STUBTEXT_H

namespace kiln::target {

/// The types and constants that every header declares.
extern const char *const kStubAbi;
/// The code that every stub holds.
extern const char *const kStubSupport;
/// That of a stub with arranged arguments.
extern const char *const kStubArranging;

} // namespace kiln::target

#endif // KILN_LIB_TARGET_STUBTEXT_H
