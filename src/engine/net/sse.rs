//! Server-sent events, from bytes that arrive in any pieces.

/// Gathers the `data` of each event. The model providers and our own server repeat an event's name inside it.
#[derive(Default)]
pub(crate) struct SseReader {
    line: Vec<u8>,
    data: Vec<u8>,
    after_return: bool,
}

impl SseReader {
    /// The events that `bytes` complete.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut complete = Vec::new();
        while let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) {
            let ends_crlf = self.after_return && end == 0 && bytes[0] == b'\n';
            self.after_return = bytes[end] == b'\r';
            if !ends_crlf {
                self.line.extend(&bytes[..end]);
                complete.extend(self.end_line());
            }
            bytes = &bytes[end + 1..];
        }
        self.after_return &= bytes.is_empty();
        self.line.extend(bytes);
        complete
    }

    fn end_line(&mut self) -> Option<Vec<u8>> {
        let ends_event = self.line.is_empty();
        if let Some(data) = self.line.strip_prefix(b"data:") {
            self.data.extend(data);
            self.data.push(b'\n');
        }
        self.line.clear();
        ends_event.then(|| std::mem::take(&mut self.data)).filter(|data| !data.trim_ascii().is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_wherever_the_bytes_are_split() {
        let stream =
            ": ping\r\nevent: a\r\ndata: 海\r\ndata:2\r\n\r\ndata: b\r\rdata: c\n\ndata: half".as_bytes();
        for at in 0..=stream.len() {
            let mut events = SseReader::default();
            let found = [events.feed(&stream[..at]), events.feed(&stream[at..])].concat();
            assert_eq!(found, [" 海\n2\n".as_bytes(), b" b\n", b" c\n"], "split at {at}");
        }
    }
}
