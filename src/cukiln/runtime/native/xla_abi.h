// The parts of XLA's foreign function interface that xla.h uses, so that the launcher builds with
// no header of JAX's. The tests compare these layouts with jaxlib's xla/ffi/api/c_api.h.
#pragma once

#include <stddef.h>
#include <stdint.h>

// The versions whose headers were compared.
enum { XLA_MAJOR = 0, XLA_OLDEST_MINOR = 1, XLA_NEWEST_MINOR = 4 };
enum { XLA_METADATA = 1, XLA_STRING = 4, XLA_CAN_BE_CAPTURED = 1, XLA_FAILED_PRECONDITION = 9 };

// Most of the structs start with this. XLA measures a struct to the end of its last field.
typedef struct {
    size_t size;
    void *extension;
} XlaHeader;

typedef struct {
    XlaHeader header;
    int major, minor;
} XlaVersion;

typedef struct {
    size_t size;
    XlaVersion version;
    uint32_t traits;
    int64_t state_type;  // absent in the oldest versions
} XlaMetadata;

typedef struct {
    size_t size;
    int type;
    void *next;
    XlaMetadata *metadata;
} XlaExtension;

typedef struct {
    XlaHeader header;
    const char *message;
    int code;
} XlaErrorRequest;

typedef struct {
    XlaHeader header;
    void *context, *stream;
} XlaStreamRequest;

typedef struct {
    XlaHeader header;
    void *context;
    int32_t device;
} XlaDeviceRequest;

typedef struct {
    XlaHeader header;
    void *error;
} XlaErrorRelease;

// Each function but `destroy_error` returns an error, or NULL.
typedef struct {
    XlaHeader header;
    XlaVersion version;
    void *internal;
    void *(*create_error)(XlaErrorRequest *);
    void *describe_error;
    void (*destroy_error)(XlaErrorRelease *);
    void *register_handler;
    void *(*get_stream)(XlaStreamRequest *);
    void *unused[12];
    void *(*get_device)(XlaDeviceRequest *);  // absent in the oldest versions
} XlaApi;

typedef struct {
    XlaHeader header;
    int dtype;
    void *data;
} XlaBuffer;

typedef struct {
    XlaHeader header;
    int64_t count;
    int *types;
    XlaBuffer **items;
} XlaBuffers;

typedef struct {
    const char *data;
    size_t size;
} XlaBytes;

typedef struct {
    XlaHeader header;
    int64_t count;
    int *types;
    XlaBytes **names, **values;  // `values` holds bytes only where the type is XLA_STRING
} XlaAttributes;

typedef struct {
    XlaHeader header;
    const XlaApi *api;
    void *context;
    int stage;
    XlaBuffers operands, results;
    XlaAttributes attributes;
} XlaCallFrame;
