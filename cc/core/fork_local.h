#ifndef TFV_CORE_FORK_LOCAL_H_
#define TFV_CORE_FORK_LOCAL_H_

#include <pthread.h>

#include <atomic>

namespace tfv {

// The process's one `T`. A forked child makes its own, because the parent's threads are not there
// to release their locks. None is ever destroyed: a thread may still use it as the process exits.
template <class T>
class ForkLocal {
 public:
  static T& Get() {
    T* present = instance_;
    if (present) return *present;
    pthread_atfork(nullptr, nullptr, [] { instance_ = nullptr; });
    T* const fresh = new T;
    if (instance_.compare_exchange_strong(present, fresh)) return *fresh;
    delete fresh;
    return *present;
  }

 private:
  static inline std::atomic<T*> instance_{nullptr};
};

}  // namespace tfv

#endif  // TFV_CORE_FORK_LOCAL_H_
