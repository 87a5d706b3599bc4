// The floor: launches with no checks and no Python. It is handed the driver's cuLaunchKernel.
typedef int (*Launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                      void *, void **, void **);

int loop(Launch launch, void *function, int count, float a, void *x, void *y, int n) {
    void *arguments[] = {&a, &x, &y, &n};
    int status = 0;
    while (count-- && !status) status = launch(function, 1, 1, 1, n, 1, 1, 0, 0, arguments, 0);
    return status;
}
