//! Suggests the option to write when an argument in a derived name is not `Display`.

use syn::ext::IdentExt;
use syn::{PatType, PathSegment, Type};

use crate::syntax::pattern::{get_plain_variable, list_bindings};
use crate::syntax::types::{get_last_segment, strip_references};

const COLLECTION_TYPES: [&str; 4] = ["Vec", "VecDeque", "HashSet", "BTreeSet"];

/// Returns the fix for `argument`. Each suggested key has the `lock:` prefix of derived names, so
/// that it excludes other functions that lock on the same value.
pub(super) fn format_hint(argument: &PatType, can_select_argument: bool) -> String {
    let hint = match get_plain_variable(&argument.pat) {
        Some(variable) => format_type_hint(&variable.to_string(), strip_references(&argument.ty)),
        None => {
            let variables = list_bindings(&argument.pat);
            let placeholders: String =
                variables.iter().map(|variable| format!(":{{{}}}", variable.unraw())).collect();
            if variables.is_empty() {
                "name the lock with `key = \"...\"`".to_owned()
            } else {
                format!("use the pattern's variables: `key = \"lock{placeholders}\"`")
            }
        }
    };
    if can_select_argument { format!("select one argument with `param`, or {hint}") } else { hint }
}

fn format_type_hint(variable: &str, argument_type: &Type) -> String {
    let segment = get_last_segment(argument_type);
    let has_name = |name: &str| segment.is_some_and(|segment| segment.ident == name);
    let is_generic = segment.is_some_and(|PathSegment { arguments, .. }| !arguments.is_empty());

    if matches!(argument_type, Type::Slice(_) | Type::Array(_)) || COLLECTION_TYPES.into_iter().any(has_name)
    {
        format!("lock each element: `keys = {variable}.iter().map(|element| format!(\"lock:{{element}}\"))`")
    } else if has_name("Option") {
        format!(
            "give `None` a name: `key = {variable}.as_ref().map_or(\"lock:none\".to_owned(), \
             |value| format!(\"lock:{{value}}\"))`"
        )
    } else if has_name("Path") && is_generic {
        // A web framework's extractor.
        format!("use the extracted value: `key = format!(\"lock:{{}}\", *{variable})`")
    } else if has_name("Path") || has_name("PathBuf") {
        format!("format the path: `key = format!(\"lock:{{}}\", {variable}.display())`")
    } else {
        let field = if matches!(argument_type, Type::Tuple(_)) { "0" } else { "id" };
        format!("use a field, as in `key = \"lock:{{{variable}.{field}}}\"`, or implement `Display`")
    }
}
