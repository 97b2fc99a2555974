//! Muster's gRPC interfaces, generated from `muster/v1/*.proto`.

#![allow(clippy::large_enum_variant, reason = "generated code")]

tonic::include_proto!("muster.v1");

/// The encoded descriptors of every interface, for server reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// The largest message that any service accepts. A contact can carry the stderr of hundreds of tasks.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// Builds the generated client or server `$stub` with [`MAX_MESSAGE_BYTES`] in place of tonic's 4 MiB.
#[macro_export]
macro_rules! stub {
    ($stub:ident, $inner:expr) => {
        $stub::new($inner).max_decoding_message_size($crate::MAX_MESSAGE_BYTES)
    };
}

/// A call to the public API by the holder of `token`. One that no header can carry is left out.
pub fn with_token<T>(token: &str, message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    if let Ok(value) = format!("Bearer {token}").parse() {
        request.metadata_mut().insert("authorization", value);
    }
    request
}

/// An enum's value as a word: `BATCH_STATE_RUNNING` is "running".
pub fn word(name: &str) -> String {
    name.rsplit('_').next().unwrap_or(name).to_lowercase()
}
