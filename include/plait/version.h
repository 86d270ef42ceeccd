#pragma once

/// The release that these headers belong to. The build reads it from here.
#define PLAIT_VERSION "0.1.0"
