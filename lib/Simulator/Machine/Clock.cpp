//===- Clock.cpp - Happens-before, as vector clocks -----------------------===//

#include "Clock.h"

using namespace kiln::sim;

bool Epochs::covers(const Epochs &other) const {
  bool all = epochs.size() >= other.epochs.size();
  for (size_t i = 0, e = all ? other.epochs.size() : 0; i < e; ++i)
    all &= epochs[i] >= other.epochs[i];
  return all;
}

void Epochs::join(const Epochs &other) {
  size_t common = std::min(epochs.size(), other.epochs.size());
  for (size_t i = 0; i < common; ++i)
    epochs[i] = std::max(epochs[i], other.epochs[i]);
  epochs.insert(epochs.end(), other.epochs.begin() + common,
                other.epochs.end());
}

SharedEpochs kiln::sim::join(const SharedEpochs &a, const SharedEpochs &b) {
  if (!b || a == b || (a && a->covers(*b)))
    return a;
  if (!a || b->covers(*a))
    return b;
  auto both = std::make_shared<Epochs>(*a);
  both->join(*b);
  return both;
}

Message kiln::sim::makeGridMessage(Event event) {
  auto epochs = std::make_shared<Epochs>();
  epochs->add(event);
  return {kHappened, {kGrid, std::move(epochs)}};
}

/// Within `Clock`, the member of that name hides the function.
static void merge(Message &into, const Message &more) {
  if (more)
    into = join(into, more);
}

void Clock::join(const Clock &other) {
  for (View view = other.local.size(); view--;)
    get(view).join(other.local[view]);
  merge(remote, other.remote);
}

void Clock::addFenced(const Clock &before, View view) {
  if (!before.local.empty())
    get(view).join(before.local[kHappened]);
  if (view == kFencedGlobal)
    remote.add(view, before.remote[kHappened]);
}

Message Clock::send(ClusterId own) const {
  Message message = remote;
  for (View view = 0; view < local.size(); ++view)
    if (!local[view].empty())
      message.add(view, {own, std::make_shared<Epochs>(local[view])});
  return message;
}

void Clock::receive(const Message &message, ClusterId own, uint32_t ranks) {
  merge(remote, message);
  for (View view = 0; view < kFencedBlock + ranks; ++view)
    if (const SharedEpochs &epochs = message[view][own])
      get(view).join(*epochs);
}

bool Knowledge::coversFenced(ClusterId of, Event event, View view) const {
  if (of == cluster ? others->covers(event, view)
                    : others->coversRemote(of, event, view))
    return true;
  for (const ProxyFence &fence : proxyFences) {
    if (fence.view != view)
      continue;
    if (of != cluster)
      return fence.others->coversRemote(of, event, kHappened);
    return event.agent == now.agent ? event.epoch <= fence.epoch
                                    : fence.others->covers(event);
  }
  return false;
}

void Knowledge::moveLearntToClock() {
  if (learnt.epoch == 0 || others->covers(learnt))
    return;
  auto grown = std::make_shared<Clock>(*others);
  grown->add(learnt);
  others = std::move(grown);
}

void Knowledge::learn(Event event) {
  if (event.epoch == 0 || covers(event))
    return;
  if (event.agent != learnt.agent)
    moveLearntToClock();
  learnt = event;
}

void Knowledge::learn(const Message &message, uint32_t ranks) {
  if (!message)
    return;
  auto grown = std::make_shared<Clock>(*others);
  grown->receive(message, cluster, ranks);
  others = std::move(grown);
}

void Knowledge::fenceProxy(View view) {
  moveLearntToClock();
  auto *fence = std::ranges::find(proxyFences, view, &ProxyFence::view);
  if (fence == proxyFences.end())
    fence = &proxyFences.emplace_back();
  *fence = {view, now.epoch++, others};
}

void Release::addProxyFences(const Knowledge &thread) {
  for (const Knowledge::ProxyFence &fence : thread.proxyFences) {
    Event event{thread.now.agent, fence.epoch};
    // A clock that has the fence has all that came before it.
    if (clock.covers(event, fence.view))
      continue;
    if (fence.view != lastFence.view || fence.others != lastFence.others) {
      clock.addFenced(*fence.others, fence.view);
      lastFence = fence;
    }
    clock.add(event, fence.view);
  }
}

void Acquire::giveTo(SharedClock &known) {
  for (auto &[before, after] : joined) {
    if (known == before || known == after) {
      known = after;
      return;
    }
  }
  auto after = std::make_shared<Clock>(clock);
  after->join(*known);
  if (joined.size() == kRemembered)
    joined.clear();
  joined.emplace_back(known, after);
  known = std::move(after);
}
