#pragma once

namespace plait {

class Mode;

/// While one exists, each operator on this thread waits for its results, and throws if one holds a
/// NaN. Compiled functions run eagerly meanwhile. It is slow, and is for finding a fault.
class DetectNan {
 public:
  DetectNan();
  ~DetectNan();
  DetectNan(const DetectNan&) = delete;
  DetectNan& operator=(const DetectNan&) = delete;

 private:
  Mode* outer_;
};

}  // namespace plait
