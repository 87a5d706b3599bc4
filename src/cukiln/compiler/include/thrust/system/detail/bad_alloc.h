// Only host code throws this, and the real one needs std::string.
