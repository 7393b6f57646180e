//===- Streams.cpp - Streams, copies, events and graphs -------------------===//

#include "Driver.h"

#include <cstring>

using namespace kiln::sim;

/// The handles of the null, the legacy and the per-thread default stream.
constexpr Handle kLastDefaultStream = 2;

Status Driver::findStream(Handle handle, Stream *&stream) {
  if (handle > kLastDefaultStream) {
    stream = lookup(streams, handle);
    return stream ? Status::Success : Status::InvalidHandle;
  }
  Context *context = nullptr;
  Status status = findCurrent(context);
  stream = context ? &context->defaultStream : nullptr;
  return status;
}

Status Driver::checkNoCapture() {
  Status status = Status::Success;
  for (auto &[handle, stream] : streams) {
    std::optional<Capture> &capture = stream.capture;
    if (!capture || capture->mode == Capture::Relaxed ||
        (capture->mode == Capture::ThreadLocal &&
         capture->thread != std::this_thread::get_id()))
      continue;
    capture->invalidated = true;
    status = Status::CaptureUnsupported;
  }
  return status;
}

Status Driver::enqueue(Stream &stream, Work work) {
  Context &context = *stream.context;
  if (context.fault != Status::Success)
    return context.fault;
  if (stream.capture) {
    if (stream.capture->invalidated)
      return Status::CaptureInvalidated;
    stream.capture->graph.push_back(std::move(work));
    return Status::Success;
  }
  if (&stream == &context.defaultStream) {
    for (auto &[handle, other] : streams) {
      if (other.context != &context || !other.blocking)
        continue;
      if (other.capture) {
        other.capture->invalidated = true;
        return Status::CaptureImplicit;
      }
      other.running.clear();
    }
  }
  work(stream);
  return Status::Success;
}

namespace {
/// One side of a copy: device memory, or else host memory.
struct Place {
  DevicePointer device = 0;
  uint8_t *host = nullptr;
};
} // namespace

static Place onHost(const void *pointer) {
  return {0, static_cast<uint8_t *>(const_cast<void *>(pointer))};
}

/// Enqueues `use`, for device ranges that must be valid both
/// now and when a graph replays it.
static Status enqueueOnMemory(Driver &driver, Stream &stream,
                              const std::vector<Place> &places, size_t bytes,
                              const std::function<void()> &use) {
  auto isValid = [&driver, places, bytes] {
    return std::ranges::all_of(places, [&](Place place) {
      return place.host || driver.memory.find(place.device, bytes);
    });
  };
  if (bytes == 0)
    return Status::Success;
  if (!isValid())
    return driver.refuse(Status::InvalidValue,
                         "the " + llvm::Twine(bytes) +
                             " bytes are not within one allocation");
  return driver.enqueue(stream, [isValid, use](Stream &stream) {
    stream.running.clear();
    if (isValid())
      use();
    else
      stream.context->fault = Status::IllegalAddress;
  });
}

static uint8_t *prepareWrite(Driver &driver, Place place, size_t bytes) {
  Allocation *allocation = driver.memory.findNearest(place.device);
  return place.host ? place.host
                    : allocation->prepareWrite(
                          place.device - allocation->address, bytes);
}

static Status copy(const char *function, Place to, Place from, size_t bytes,
                   Handle handle) {
  return Driver::callOnStream(
      function, handle, [&](Driver &driver, Stream &stream) {
        return enqueueOnMemory(driver, stream, {to, from}, bytes, [=, &driver] {
          uint8_t *data = prepareWrite(driver, to, bytes);
          if (from.host) {
            std::memcpy(data, from.host, bytes);
            return;
          }
          Allocation &source = *driver.memory.findNearest(from.device);
          source.read(from.device - source.address, data, bytes);
        });
      });
}

template <typename T>
static Status fill(const char *function, DevicePointer to, T value,
                   size_t count, Handle handle) {
  return Driver::callOnStream(
      function, handle, [&](Driver &driver, Stream &stream) {
        if (to % sizeof(T) || count > SIZE_MAX / sizeof(T))
          return Status::InvalidValue;
        size_t bytes = count * sizeof(T);
        return enqueueOnMemory(driver, stream, {{to}}, bytes, [=, &driver] {
          std::fill_n(reinterpret_cast<T *>(prepareWrite(driver, {to}, bytes)),
                      count, value);
        });
      });
}

template <typename T>
static Status destroy(const char *function, std::map<Handle, T> Driver::*table,
                      Handle handle) {
  return Driver::call(function, [&](Driver &driver) {
    return (driver.*table).erase(handle) ? Status::Success
                                         : Status::InvalidHandle;
  });
}

// NOLINTBEGIN(readability-identifier-naming): the driver's own names.
extern "C" {

Status cuStreamCreate(Handle *out, unsigned flags) {
  return Driver::callInContext(__func__, [&](Driver &driver, Context &context) {
    if (!out || flags > 1)
      return Status::InvalidValue;
    return give(
        out, driver.add(driver.streams, Stream{&context, flags == 0, {}, {}}));
  });
}

Status cuStreamDestroy_v2(Handle stream) {
  return destroy(__func__, &Driver::streams, stream);
}

Status cuStreamGetCtx(Handle handle, Handle *context) {
  return Driver::callOnStream(
      __func__, handle, [&](Driver &driver, Stream &stream) {
        // As the cuda.h of those versions says.
        if (stream.context->green &&
            &stream != &stream.context->defaultStream &&
            driver.version >= 12060 && driver.version < 13000)
          return Status::NotSupported;
        return give(context, stream.context->handle);
      });
}

Status cuStreamSynchronize(Handle handle) {
  return Driver::callOnStream(__func__, handle, [](Driver &, Stream &stream) {
    stream.running.clear();
    if (!stream.capture)
      return stream.context->fault;
    stream.capture->invalidated = true;
    return Status::CaptureUnsupported;
  });
}

Status cuMemcpyHtoD_v2(DevicePointer to, const void *from, size_t bytes) {
  return copy(__func__, {to}, onHost(from), bytes, 0);
}

Status cuMemcpyDtoH_v2(void *to, DevicePointer from, size_t bytes) {
  return copy(__func__, onHost(to), {from}, bytes, 0);
}

Status cuMemcpyDtoD_v2(DevicePointer to, DevicePointer from, size_t bytes) {
  return copy(__func__, {to}, {from}, bytes, 0);
}

Status cuMemcpyHtoDAsync_v2(DevicePointer to, const void *from, size_t bytes,
                            Handle stream) {
  return copy(__func__, {to}, onHost(from), bytes, stream);
}

Status cuMemcpyDtoHAsync_v2(void *to, DevicePointer from, size_t bytes,
                            Handle stream) {
  return copy(__func__, onHost(to), {from}, bytes, stream);
}

Status cuMemcpyDtoDAsync_v2(DevicePointer to, DevicePointer from, size_t bytes,
                            Handle stream) {
  return copy(__func__, {to}, {from}, bytes, stream);
}

Status cuMemsetD8_v2(DevicePointer to, uint8_t value, size_t count) {
  return fill(__func__, to, value, count, 0);
}

Status cuMemsetD32_v2(DevicePointer to, uint32_t value, size_t count) {
  return fill(__func__, to, value, count, 0);
}

Status cuMemsetD8Async(DevicePointer to, uint8_t value, size_t count,
                       Handle stream) {
  return fill(__func__, to, value, count, stream);
}

Status cuMemsetD32Async(DevicePointer to, uint32_t value, size_t count,
                        Handle stream) {
  return fill(__func__, to, value, count, stream);
}

Status cuEventCreate(Handle *out, unsigned flags) {
  return Driver::callInContext(__func__, [&](Driver &driver, Context &context) {
    constexpr unsigned disableTiming = 2, allFlags = 7;
    if (!out || flags > allFlags)
      return Status::InvalidValue;
    return give(
        out, driver.add(driver.events,
                        StreamEvent{&context, !(flags & disableTiming), {}}));
  });
}

Status cuEventDestroy_v2(Handle event) {
  return destroy(__func__, &Driver::events, event);
}

Status cuEventRecord(Handle event, Handle handle) {
  return Driver::callOnStream(
      __func__, handle, [&](Driver &driver, Stream &stream) {
        StreamEvent *found = lookup(driver.events, event);
        if (!found || found->context != stream.context)
          return Status::InvalidHandle;
        if (stream.capture)
          return driver.refuse(Status::NotSupported,
                               "there is no model of events in a capture");
        return driver.enqueue(stream, [found](Stream &stream) {
          stream.running.clear();
          found->recorded = std::chrono::steady_clock::now();
        });
      });
}

Status cuStreamWaitEvent(Handle handle, Handle event, unsigned flags) {
  return Driver::callOnStream(__func__, handle, [&](Driver &driver, Stream &) {
    return driver.events.contains(event) ? Status::Success
                                         : Status::InvalidHandle;
  });
}

Status cuEventSynchronize(Handle event) {
  return Driver::call(__func__, [&](Driver &driver) {
    StreamEvent *found = lookup(driver.events, event);
    return found ? found->context->fault : Status::InvalidHandle;
  });
}

/// The time is the simulator's own, and says nothing of a card's.
Status cuEventElapsedTime(float *milliseconds, Handle start, Handle end) {
  return Driver::call(__func__, [&](Driver &driver) {
    StreamEvent *first = lookup(driver.events, start);
    StreamEvent *last = lookup(driver.events, end);
    for (StreamEvent *event : {first, last})
      if (!event || !event->timed || !event->recorded)
        return Status::InvalidHandle;
    return give(milliseconds, std::chrono::duration<float, std::milli>(
                                  *last->recorded - *first->recorded)
                                  .count());
  });
}

Status cuStreamBeginCapture_v2(Handle handle, int mode) {
  return Driver::callOnStream(__func__, handle, [&](Driver &, Stream &stream) {
    if (mode < Capture::Global || mode > Capture::Relaxed)
      return Status::InvalidValue;
    if (handle <= kLastDefaultStream)
      return Status::CaptureUnsupported;
    if (stream.capture)
      return Status::IllegalState;
    stream.capture = Capture{
        static_cast<Capture::Mode>(mode), std::this_thread::get_id(), {}};
    return Status::Success;
  });
}

Status cuStreamIsCapturing(Handle handle, int *status) {
  return Driver::callOnStream(__func__, handle, [&](Driver &, Stream &stream) {
    return give(status, stream.capture ? 1 + stream.capture->invalidated : 0);
  });
}

Status cuStreamEndCapture(Handle handle, Handle *graph) {
  return Driver::callOnStream(
      __func__, handle, [&](Driver &driver, Stream &stream) {
        if (!graph)
          return Status::InvalidValue;
        *graph = 0;
        if (!stream.capture)
          return Status::IllegalState;
        Capture capture = *std::exchange(stream.capture, std::nullopt);
        if (capture.mode != Capture::Relaxed &&
            capture.thread != std::this_thread::get_id())
          return Status::CaptureWrongThread;
        if (capture.invalidated)
          return Status::CaptureInvalidated;
        return give(graph, driver.add(driver.graphs, std::move(capture.graph)));
      });
}

Status cuGraphInstantiateWithFlags(Handle *out, Handle graph, uint64_t flags) {
  return Driver::callInContext(__func__, [&](Driver &driver, Context &) {
    Graph *found = lookup(driver.graphs, graph);
    if (!out || !found)
      return Status::InvalidValue;
    return give(out, driver.add(driver.executableGraphs, *found));
  });
}

Status cuGraphLaunch(Handle graph, Handle handle) {
  return Driver::callOnStream(
      __func__, handle, [&](Driver &driver, Stream &stream) {
        Graph *found = lookup(driver.executableGraphs, graph);
        if (!found)
          return Status::InvalidValue;
        return driver.enqueue(stream, [nodes = *found](Stream &stream) {
          // A dependent launch overlaps only with nodes of its own graph.
          stream.running.clear();
          for (const Work &node : nodes)
            if (stream.context->fault == Status::Success)
              node(stream);
          stream.running.clear();
        });
      });
}

Status cuGraphDestroy(Handle graph) {
  return destroy(__func__, &Driver::graphs, graph);
}

Status cuGraphExecDestroy(Handle graph) {
  return destroy(__func__, &Driver::executableGraphs, graph);
}

} // extern "C"
// NOLINTEND(readability-identifier-naming)
