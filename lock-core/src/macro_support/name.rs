//! Formats a lock's name from arguments.

use std::fmt::{self, Display, Formatter, Write};
use std::iter::Map;

const NAME_PREFIX: &str = "lock:";
const SEPARATOR: char = ':';
const ESCAPE: char = '\\';

/// Returns the name derived from `arguments`, or from `function_path` if there are none.
pub fn derive_name(function_path: &str, arguments: &[&dyn Display]) -> impl Display {
    fmt::from_fn(move |formatter| {
        formatter.write_str(NAME_PREFIX)?;
        match arguments {
            [] => formatter.write_str(function_path),
            [argument] => write!(formatter, "{argument}"),
            [first_argument, other_arguments @ ..] => {
                write!(EscapingWriter(formatter), "{first_argument}")?;
                for argument in other_arguments {
                    formatter.write_char(SEPARATOR)?;
                    write!(EscapingWriter(formatter), "{argument}")?;
                }
                Ok(())
            }
        }
    })
}

/// Escapes each [`SEPARATOR`] and [`ESCAPE`], so that different argument lists have different names.
struct EscapingWriter<'a, 'f>(&'a mut Formatter<'f>);

impl Write for EscapingWriter<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let mut written_length = 0;
        for (index, _) in text.match_indices([SEPARATOR, ESCAPE]) {
            self.0.write_str(&text[written_length..index])?;
            self.0.write_char(ESCAPE)?;
            written_length = index;
        }
        self.0.write_str(&text[written_length..])
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a lock's name, because it is not `Display`",
    label = "the lock's name contains this",
    note = "use a field that is `Display`, or build the name with `format!(...)`"
)]
pub trait NamePart {
    fn write_part(&self, formatter: &mut Formatter<'_>) -> fmt::Result;
}

#[diagnostic::do_not_recommend]
impl<T: Display + ?Sized> NamePart for T {
    fn write_part(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        self.fmt(formatter)
    }
}

/// Implements `Display` for every `T`, so that a `T` that is not `Display` causes only one error.
pub struct Part<T> {
    value: T,
    write_value: fn(&T, &mut Formatter<'_>) -> fmt::Result,
}

impl<T> Display for Part<T> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        (self.write_value)(&self.value, formatter)
    }
}

pub fn to_name_part<T: NamePart + ?Sized>(value: &T) -> Part<&T> {
    Part { value, write_value: |value, formatter| T::write_part(value, formatter) }
}

/// Not `impl Iterator`, which would repeat the error for a `T` that is not `Display`.
type Parts<I, T> = Map<I, fn(T) -> Part<T>>;

pub fn to_name_parts<T: NamePart, I: IntoIterator<Item = T>>(values: I) -> Parts<I::IntoIter, T> {
    values.into_iter().map(|value| Part { value, write_value: T::write_part })
}
