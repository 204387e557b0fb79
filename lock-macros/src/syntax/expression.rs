//! Literals in expressions.

use syn::punctuated::Punctuated;
use syn::{Expr, ExprLit, ExprUnary, Lit, LitStr, Token, UnOp};

pub(crate) enum Sign {
    Plus,
    Minus,
}

pub(crate) fn get_literal(value: &Expr) -> Option<(Sign, &Lit)> {
    match value {
        Expr::Lit(ExprLit { lit, .. }) => Some((Sign::Plus, lit)),
        Expr::Unary(ExprUnary { op: UnOp::Neg(_), expr, .. }) => Some((Sign::Minus, get_literal(expr)?.1)),
        _ => None,
    }
}

pub(crate) fn get_string_literal(value: &Expr) -> Option<&LitStr> {
    match value {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text),
        _ => None,
    }
}

/// Returns the elements of `[a, b]`, `&[a, b]` or `vec![a, b]`.
pub(crate) fn parse_list_literal(value: &Expr) -> Option<Punctuated<Expr, Token![,]>> {
    match strip_refs_and_parens(value) {
        Expr::Array(array) => Some(array.elems.clone()),
        Expr::Macro(call) if call.mac.path.is_ident("vec") => {
            call.mac.parse_body_with(Punctuated::parse_terminated).ok()
        }
        _ => None,
    }
}

/// Removes the invisible groups around a `macro_rules!` fragment.
pub(crate) fn strip_invisible_groups(value: &Expr) -> &Expr {
    match value {
        Expr::Group(group) => strip_invisible_groups(&group.expr),
        other => other,
    }
}

pub(crate) fn strip_refs_and_parens(value: &Expr) -> &Expr {
    match strip_invisible_groups(value) {
        Expr::Reference(reference) => strip_refs_and_parens(&reference.expr),
        Expr::Paren(paren) => strip_refs_and_parens(&paren.expr),
        other => other,
    }
}
