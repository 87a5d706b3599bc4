// NVRTC has printf built in.
#pragma once
#define EOF (-1)
