// Lets the launcher's XLA handler run on JAX's CPU platform, which has no stream. It is built
// against jaxlib's own header, and passes each real call on with a few of XLA's answers replaced.
#include <stddef.h>
#include <xla/ffi/api/c_api.h>

// Set by the tests. A version of 0.0 leaves XLA's own.
XLA_FFI_Handler *handler;
int stream, device, major, minor;

static XLA_FFI_Error *get_stream(XLA_FFI_Stream_Get_Args *request) {
    return request->stream = (void *)(size_t)stream, NULL;
}

static XLA_FFI_Error *get_device(XLA_FFI_DeviceOrdinal_Get_Args *request) {
    return request->device_ordinal = device, NULL;
}

XLA_FFI_Error *handle_on_host(XLA_FFI_CallFrame *frame) {
    if (!frame->api) return handler(frame);
    XLA_FFI_Api api = *frame->api;
    api.XLA_FFI_Stream_Get = get_stream;
    api.XLA_FFI_DeviceOrdinal_Get = get_device;
    if (major || minor) api.api_version.major_version = major, api.api_version.minor_version = minor;
    XLA_FFI_CallFrame changed = *frame;
    changed.api = &api;
    return handler(&changed);
}
