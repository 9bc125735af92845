//! Turns a stream of bytes into text without secrets, wherever its chunks begin and end.

use std::mem;

use encoding_rs::{Decoder, UTF_8};

use crate::engine::runner::secrets::Secrets;

/// One channel on its way to being shown.
pub(super) struct MaskedStream {
    /// The last bytes, if they may be the start of a secret.
    held: Vec<u8>,
    /// How much is still to be left out after a gap, since that may be the end of a secret.
    skip_bytes: usize,
    decoder: Decoder,
}

impl Default for MaskedStream {
    fn default() -> Self {
        Self { held: Vec::new(), skip_bytes: 0, decoder: UTF_8.new_decoder_without_bom_handling() }
    }
}

impl MaskedStream {
    /// Takes the next chunk, and gives the text that is now known to be safe.
    pub fn push(&mut self, chunk: &[u8], secrets: &Secrets) -> String {
        self.held.extend_from_slice(chunk);
        let unsettled = self.held.split_off(secrets.settled_bytes(&self.held));
        let masked = secrets.hide(mem::replace(&mut self.held, unsettled));
        let (skipped, shown) = masked.split_at(self.skip_bytes.min(masked.len()));
        self.skip_bytes -= skipped.len();

        let room = self.decoder.max_utf8_buffer_length(shown.len()).expect("a chunk is of bounded size");
        let mut text = String::with_capacity(room);
        _ = self.decoder.decode_to_string(shown, &mut text, false);
        text
    }

    /// Notes that bytes are missing here, and gives the text to show in their place.
    pub fn gap(&mut self, dropped_bytes: usize, secrets: &Secrets) -> String {
        *self = Self { skip_bytes: secrets.longest_bytes(), ..Self::default() };
        format!("\n[… {dropped_bytes} bytes left out …]\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets() -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add("LONG", b"opensesame-open");
        secrets.add("SHORT", b"opensesame");
        secrets.add("OTHER", b"abcabcab");
        secrets
    }

    #[test]
    fn chunks_of_any_size_give_the_text_that_the_whole_does() {
        let whole = "é open opensesame-open, opensesame-ope 潮 abcabcabcab opensesameopensesame.";
        let secrets = secrets();
        for size in 1..whole.len() {
            let mut stream = MaskedStream::default();
            let text: String =
                whole.as_bytes().chunks(size).map(|chunk| stream.push(chunk, &secrets)).collect();
            assert_eq!(text, secrets.hide_text(whole.to_owned()), "in chunks of {size}");
        }
    }

    #[test]
    fn only_what_may_begin_a_secret_is_held_back() {
        let mut stream = MaskedStream::default();
        assert_eq!(stream.push(b"working", &secrets()), "working");
        assert_eq!(stream.push(b" opens", &secrets()), " ");
        assert_eq!(stream.push(b" it", &secrets()), "opens it");
    }

    #[test]
    fn no_part_of_a_secret_shows_on_either_side_of_a_gap() {
        let mut secrets = Secrets::default();
        secrets.add("TOKEN", b"ZYZZYZZZYZ");
        let whole = b"..ZYZZYZZZYZ..................";
        for gap_at in 0..whole.len() {
            let mut stream = MaskedStream::default();
            let before = stream.push(&whole[..gap_at], &secrets);
            stream.gap(1, &secrets);
            let after = stream.push(&whole[gap_at + 1..], &secrets);
            assert!(!before.contains('Z') && !after.contains('Z'), "{before} {after}");
        }
    }
}
