//! Single zstd frames, for sealed segments and for the index.

use std::io::{self, ErrorKind};

use parking_lot::Mutex;
use zstd::bulk::{Compressor, Decompressor};

/// Half of a log is random digits, so higher levels save little, and take much longer.
const LEVEL: i32 = 1;

// Making a context takes longer than a small frame does, so the idle ones are kept.
static COMPRESSORS: Mutex<Vec<Compressor<'static>>> = Mutex::new(Vec::new());
static DECOMPRESSORS: Mutex<Vec<Decompressor<'static>>> = Mutex::new(Vec::new());

/// One frame, which holds its length and a checksum.
pub(in crate::ledger) fn compress(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let idle = COMPRESSORS.lock().pop();
    let mut compressor = match idle {
        Some(compressor) => compressor,
        None => {
            let mut compressor = Compressor::new(LEVEL)?;
            compressor.include_checksum(true)?;
            compressor
        }
    };
    let frame = compressor.compress(bytes)?;
    COMPRESSORS.lock().push(compressor);
    Ok(frame)
}

/// Fills `target` from a frame that must hold exactly that many bytes.
pub(in crate::ledger) fn decompress(frame: &[u8], target: &mut [u8]) -> io::Result<()> {
    let idle = DECOMPRESSORS.lock().pop();
    let mut decompressor = idle.map_or_else(Decompressor::new, Ok)?;
    let length = decompressor.decompress_to_buffer(frame, target);
    DECOMPRESSORS.lock().push(decompressor);
    match length {
        Ok(length) if length == target.len() => Ok(()),
        Ok(_) => Err(io::Error::new(ErrorKind::InvalidData, "a frame is too short")),
        Err(cause) => Err(io::Error::new(ErrorKind::InvalidData, cause)),
    }
}
