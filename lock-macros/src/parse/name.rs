//! Parses the options that name the lock: `param`, `key` and `keys`.

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::{Error, Expr, Ident, Index, Lit, LitStr, Member, Result};

use crate::syntax::expression::{
    Sign, get_literal, get_string_literal, parse_list_literal, strip_refs_and_parens,
};

const MAX_NAME_BYTES: usize = 16 * 1024;
const MAX_KEY_COUNT: usize = 1000;

#[derive(Default)]
pub(crate) enum Name {
    #[default]
    AllArguments,
    Param {
        /// Zero-based, not counting `self`.
        index: usize,
        span: Span,
    },
    Key(Key),
    Keys(Vec<Key>),
    /// An expression that yields the names at run time.
    ComputedKeys(Box<Expr>),
}

pub(crate) enum Key {
    Template(Template),
    Computed(Box<Expr>),
}

/// A string such as `"order:{order.id}"`.
pub(crate) struct Template {
    /// The string for `format_args!`, with `{}` for each placeholder.
    pub(crate) format_string: String,
    pub(crate) placeholders: Vec<Placeholder>,
    pub(crate) span: Span,
}

pub(crate) struct Placeholder {
    pub(crate) variable_name: String,
    pub(crate) fields: Vec<Member>,
}

impl Name {
    pub(super) fn parse_param(value: &Expr) -> Result<Self> {
        let Some((sign, Lit::Int(literal))) = get_literal(value) else {
            let message = "`param` is a position, as in `param = 1`; to select an argument by name, write `key = \"order:{id}\"`";
            return Err(Error::new_spanned(value, message));
        };
        match (sign, literal.base10_parse::<usize>()) {
            (Sign::Minus, Ok(1)) => Ok(Self::AllArguments),
            (Sign::Plus, Ok(position @ 1..)) => Ok(Self::Param { index: position - 1, span: literal.span() }),
            _ => {
                let message = "`param` counts from 1, without `self`; \
                    write `param = 1` for the first argument, or `param = -1` for all";
                Err(Error::new_spanned(value, message))
            }
        }
    }

    pub(super) fn parse_key(value: Expr) -> Result<Self> {
        if parse_list_literal(&value).is_some() {
            return Err(Error::new_spanned(value, "`key` is one name; for several, write `keys = [...]`"));
        }
        Key::parse(value).map(Self::Key)
    }

    pub(super) fn parse_keys(value: Expr) -> Result<Self> {
        if get_literal(&value).is_some() {
            return Err(Error::new_spanned(value, "`keys` is a list; put this in `[...]`, or use `key`"));
        }
        let Some(keys) = parse_list_literal(&value) else {
            return Ok(Self::ComputedKeys(Box::new(value)));
        };
        let key_count = keys.len();
        if !(1..=MAX_KEY_COUNT).contains(&key_count) {
            let message = format!("`keys` accepts 1 to {MAX_KEY_COUNT} names, got {key_count}");
            return Err(Error::new_spanned(value, message));
        }
        keys.into_iter().map(Key::parse).collect::<Result<_>>().map(Self::Keys)
    }

    /// Whether the name is derived from the `Display` text of the argument at `argument_index`.
    pub(crate) fn is_derived_from(&self, argument_index: usize) -> bool {
        match self {
            Self::AllArguments => true,
            Self::Param { index, .. } => *index == argument_index,
            Self::Key(_) | Self::Keys(_) | Self::ComputedKeys(_) => false,
        }
    }

    pub(crate) fn iter_templates(&self) -> impl Iterator<Item = &Template> {
        let keys = match self {
            Self::Key(key) => std::slice::from_ref(key),
            Self::Keys(keys) => keys,
            Self::AllArguments | Self::Param { .. } | Self::ComputedKeys(_) => &[],
        };
        keys.iter().filter_map(|key| match key {
            Key::Template(template) => Some(template),
            Key::Computed(_) => None,
        })
    }
}

impl Key {
    fn parse(value: Expr) -> Result<Self> {
        match get_string_literal(strip_refs_and_parens(&value)) {
            Some(literal) => Template::parse(literal).map(Self::Template),
            None => Ok(Self::Computed(Box::new(value))),
        }
    }
}

impl Template {
    fn parse(literal: &LitStr) -> Result<Self> {
        let text = literal.value();
        let span = literal.span();
        if text.is_empty() {
            return Err(Error::new(span, "a lock's name cannot be empty; write one, such as \"order:{id}\""));
        }

        let mut template = Self { format_string: String::new(), placeholders: Vec::new(), span };
        let mut constant_byte_count = 0;
        let mut remaining_text = text.as_str();
        while let Some(brace_index) = remaining_text.find(['{', '}']) {
            let (prefix, suffix) = remaining_text.split_at(brace_index);
            template.format_string += prefix;
            constant_byte_count += prefix.len();
            if let Some((escape @ ("{{" | "}}"), rest)) = suffix.split_at_checked("{{".len()) {
                template.format_string += escape;
                constant_byte_count += 1;
                remaining_text = rest;
                continue;
            }
            let Some((path, rest)) = suffix.strip_prefix('{').and_then(|text| text.split_once('}')) else {
                return Err(Error::new(span, "unmatched brace; write `{{` or `}}` for a brace in the name"));
            };
            let Some(placeholder) = Placeholder::parse(path, span) else {
                let message = format!(
                    "`{{{path}}}` is not an argument or a field path; \
                     write one such as `{{order.id}}`, or build the name with `format!(...)`"
                );
                return Err(Error::new(span, message));
            };
            template.placeholders.push(placeholder);
            template.format_string += "{}";
            remaining_text = rest;
        }
        template.format_string += remaining_text;
        constant_byte_count += remaining_text.len();

        if constant_byte_count > MAX_NAME_BYTES {
            let message = format!(
                "a lock's name is at most {MAX_NAME_BYTES} bytes, got {constant_byte_count}; use an id or a hash"
            );
            return Err(Error::new(span, message));
        }
        Ok(template)
    }
}

impl Placeholder {
    /// Returns the one of `variables` that this placeholder starts with.
    pub(crate) fn find_variable<'a>(&self, variables: &'a [Ident]) -> Option<&'a Ident> {
        variables.iter().find(|variable| variable.unraw() == self.variable_name)
    }

    fn parse(path: &str, span: Span) -> Option<Self> {
        let mut segments = path.split('.').map(parse_segment);
        let variable_name = segments.next()??.to_owned();
        let fields = segments.map(|segment| parse_field(segment?, span)).collect::<Option<_>>()?;
        Some(Self { variable_name, fields })
    }
}

/// Returns `segment` without `r#`, or `None` if it is neither an identifier nor an index.
fn parse_segment(segment: &str) -> Option<&str> {
    let name = segment.strip_prefix("r#").unwrap_or(segment);
    let is_valid =
        !name.is_empty() && name.chars().all(|character| character == '_' || character.is_alphanumeric());
    is_valid.then_some(name)
}

fn parse_field(name: &str, span: Span) -> Option<Member> {
    if let Ok(index) = name.parse() {
        return Some(Member::Unnamed(Index { index, span }));
    }
    let mut field = match syn::parse_str::<Ident>(name) {
        Ok(field) => field,
        Err(_) if matches!(name, "_" | "self" | "Self" | "super" | "crate") => return None,
        // A keyword, such as `type`.
        Err(_) => syn::parse_str(&format!("r#{name}")).ok()?,
    };
    field.set_span(span);
    Some(Member::Named(field))
}
