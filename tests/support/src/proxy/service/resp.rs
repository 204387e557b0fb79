//! Splits a RESP2 or RESP3 stream into frames, which are forwarded unchanged.

use tokio::io::{AsyncRead, AsyncReadExt};

pub(super) type Frame = Vec<u8>;

/// Calls `handle_frame` for each frame, until the stream ends.
pub(super) async fn read_frames(mut reader: impl AsyncRead + Unpin, mut handle_frame: impl FnMut(Frame)) {
    let mut buffer = Vec::with_capacity(64 * 1024);
    while let Ok(1..) = reader.read_buf(&mut buffer).await {
        let mut start = 0;
        while let Some(length) = measure_frame(&buffer[start..]) {
            handle_frame(buffer[start..start + length].to_vec());
            start += length;
        }
        buffer.drain(..start);
    }
}

/// Returns the length of the first line, and its number. That is `None` for a null.
fn parse_header(bytes: &[u8]) -> Option<(usize, Option<usize>)> {
    let end = bytes.iter().position(|&byte| byte == b'\n')?;
    Some((end + 1, str::from_utf8(&bytes[1..end - 1]).ok().and_then(|number| number.parse().ok())))
}

/// Returns `None` if `bytes` starts with an incomplete frame.
fn measure_frame(bytes: &[u8]) -> Option<usize> {
    let (mut length, number) = parse_header(bytes)?;
    match (bytes[0], number) {
        (b'$' | b'=' | b'!', Some(byte_count)) => length += byte_count + 2,
        (kind @ (b'*' | b'>' | b'~' | b'%'), Some(count)) => {
            for _ in 0..if kind == b'%' { 2 * count } else { count } {
                length += measure_frame(&bytes[length..])?;
            }
        }
        _ => {}
    }
    (length <= bytes.len()).then_some(length)
}

/// Returns the frames in an array or a push, and none for another type.
pub(super) fn list_elements(frame: &[u8]) -> Vec<&[u8]> {
    let (b'*' | b'>', Some((header_length, _))) = (frame[0], parse_header(frame)) else { return Vec::new() };
    let mut rest = &frame[header_length..];
    std::iter::from_fn(|| rest.split_off(..measure_frame(rest)?)).collect()
}

/// Returns the content of a bulk string, and nothing for another type.
pub(super) fn get_content(frame: &[u8]) -> &[u8] {
    match (frame[0], parse_header(frame)) {
        (b'$', Some((start, Some(length)))) => &frame[start..start + length],
        _ => &[],
    }
}

/// Whether the server sent `frame` in reply to no command.
pub(super) fn is_unsolicited(frame: &[u8]) -> bool {
    let kind = list_elements(frame).first().map(|element| get_content(element));
    matches!(kind, Some(b"message" | b"smessage" | b"invalidate"))
}

pub(super) fn encode_string(content: &[u8]) -> Frame {
    [format!("${}\r\n", content.len()).as_bytes(), content, b"\r\n"].concat()
}

pub(super) fn encode_array(elements: &[&[u8]]) -> Frame {
    [format!("*{}\r\n", elements.len()).into_bytes(), elements.concat()].concat()
}

pub(super) fn encode_error(text: &str) -> Frame {
    format!("-{text}\r\n").into_bytes()
}
