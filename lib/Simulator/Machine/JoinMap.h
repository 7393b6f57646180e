//===- JoinMap.h - An immutable map that is cheap to merge ----------------===//

#ifndef KILN_LIB_SIMULATOR_MACHINE_JOINMAP_H
#define KILN_LIB_SIMULATOR_MACHINE_JOINMAP_H

#include <array>
#include <cstdint>
#include <memory>

namespace kiln::sim {

/// Maps numbers to values that have a `join`, and whose default joins as
/// nothing. Maps share the nodes that they have in common, so a copy is free,
/// and a join costs only as much as the two differ. A counter to which each of
/// n blocks adds what it knows thus takes n log n steps, and not n².
template <typename T>
class JoinMap {
public:
  JoinMap() = default;
  JoinMap(uint64_t key, T value) {
    Node node;
    if (key == 0)
      node.value = std::move(value);
    else
      node.children[key % 2] = JoinMap((key - 1) / 2, std::move(value));
    root = std::make_shared<Node>(std::move(node));
  }

  const T &operator[](uint64_t key) const {
    static const T nothing{};
    const Node *node = root.get();
    for (; node && key; key = (key - 1) / 2)
      node = node->children[key % 2].root.get();
    return node ? node->value : nothing;
  }

  explicit operator bool() const { return root != nullptr; }
  /// Whether they are copies of one map.
  bool operator==(const JoinMap &) const = default;

  /// Gives one of the two if the other adds nothing to it.
  friend JoinMap join(const JoinMap &a, const JoinMap &b) {
    if (!a || !b || a == b)
      return a ? a : b;
    const Node &x = *a.root, &y = *b.root;
    Node node{join(x.value, y.value),
              {join(x.children[0], y.children[0]),
               join(x.children[1], y.children[1])}};
    if (node == x || node == y)
      return node == x ? a : b;
    JoinMap both;
    both.root = std::make_shared<Node>(std::move(node));
    return both;
  }

  void add(uint64_t key, T value) {
    if (value)
      *this = join(*this, JoinMap(key, std::move(value)));
  }

private:
  struct Node {
    bool operator==(const Node &) const = default;

    T value;
    std::array<JoinMap, 2> children;
  };
  std::shared_ptr<const Node> root;
};

} // namespace kiln::sim

#endif // KILN_LIB_SIMULATOR_MACHINE_JOINMAP_H
