//! Writing to standard output and standard error. Names come from other programs, so they are escaped.

use std::io::{self, ErrorKind, Write};

use crate::failure::Failure;

pub const PROGRAM_NAME: &str = "redission-lock";

/// A closed pipe is not an error, since `head` closes it on purpose.
pub fn write_stdout(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::from_os_error("write to standard output", error))
        }
        _ => Ok(()),
    }
}

pub fn write_stderr_line(line: &str) {
    // One write, so that the lines of concurrent processes do not mix. A failure cannot be reported.
    let _ = io::stderr().write_all(format!("{}\n", escape_text(line)).as_bytes());
}

pub fn print_diagnostic(message: &str) {
    write_stderr_line(&format!("{PROGRAM_NAME}: {}", redact_passwords(message)));
}

/// Whether a terminal would interpret `character`: a control code, a line separator or a bidi override.
fn needs_escape(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn escape_text(text: &str) -> String {
    replace_special_characters(text, |character| character.escape_default().to_string())
}

/// Escapes what a JSON encoder leaves as it is. A newline in `json` is outside its strings.
pub fn escape_json(json: &str) -> String {
    replace_special_characters(json, |character| match character {
        '\n' => character.to_string(),
        _ => format!("\\u{:04x}", u32::from(character)),
    })
}

fn replace_special_characters(text: &str, format_escape: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escape(character) {
            escaped.push_str(&format_escape(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Removes the credentials of every URL among the arguments. A URL that was typed where a name or a
/// subcommand belongs would otherwise be quoted in the error.
pub fn redact_passwords(message: &str) -> String {
    let mut message = message.to_owned();
    for argument in std::env::args_os().skip(1) {
        let argument = argument.to_string_lossy();
        let Some((_, rest)) = argument.split_once("://") else { continue };
        let mut replace_secret = |prefix: &str, secret: &str| {
            for quoted in [secret.to_owned(), secret.escape_debug().to_string()] {
                message = message.replace(&format!("{prefix}{quoted}"), &format!("{prefix}***"));
            }
        };
        if let Some((_, password)) = rest.split_once("pass=") {
            replace_secret("pass=", password);
        }
        if let Some((credentials, _)) = rest.rsplit_once('@') {
            replace_secret("://", credentials);
        }
    }
    message
}
