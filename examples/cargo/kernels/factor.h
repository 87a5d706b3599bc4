constexpr int kFactor = 3001;
