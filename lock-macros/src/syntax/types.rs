//! What the spelling of a type shows. A macro cannot resolve names, so aliases are not followed.

use syn::visit_mut::{self, VisitMut};
use syn::{Lifetime, PathSegment, Type, TypeReference};

const PRIMITIVE_TYPES: [&str; 16] = [
    "bool", "char", "f32", "f64", "i8", "i16", "i32", "i64", "i128", "isize", "u8", "u16", "u32", "u64",
    "u128", "usize",
];

pub(crate) fn strip_groups(written_type: &Type) -> &Type {
    match written_type {
        Type::Group(group) => strip_groups(&group.elem),
        Type::Paren(paren) => strip_groups(&paren.elem),
        other => other,
    }
}

pub(crate) fn strip_references(written_type: &Type) -> &Type {
    match strip_groups(written_type) {
        Type::Reference(reference) => strip_references(&reference.elem),
        other => other,
    }
}

/// Returns `Vec<u8>` for `std::vec::Vec<u8>`, and `None` for a type that is not a path.
pub(crate) fn get_last_segment(written_type: &Type) -> Option<&PathSegment> {
    match strip_groups(written_type) {
        Type::Path(path_type) => path_type.path.segments.last(),
        _ => None,
    }
}

pub(crate) fn is_reference_or_primitive(written_type: &Type) -> bool {
    match strip_groups(written_type) {
        Type::Reference(_) => true,
        Type::Path(path_type) => PRIMITIVE_TYPES.iter().any(|name| path_type.path.is_ident(name)),
        _ => false,
    }
}

pub(crate) fn is_static(lifetime: Option<&Lifetime>) -> bool {
    lifetime.is_some_and(|lifetime| lifetime.ident == "static")
}

/// Whether the type has a reference or a lifetime argument that is not `'static`.
pub(crate) fn has_borrow(written_type: &Type) -> bool {
    struct BorrowVisitor(bool);
    impl VisitMut for BorrowVisitor {
        fn visit_type_mut(&mut self, part: &mut Type) {
            match part {
                Type::Reference(TypeReference { lifetime, .. }) => self.0 |= !is_static(lifetime.as_ref()),
                Type::Path(_) | Type::Tuple(_) | Type::Array(_) | Type::Group(_) | Type::Paren(_) => {
                    visit_mut::visit_type_mut(self, part);
                }
                // The lifetimes in `fn(&str)` and `dyn Fn(&str)` are not borrows of the value.
                _ => {}
            }
        }

        fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
            self.0 |= !is_static(Some(lifetime));
        }
    }
    let mut visitor = BorrowVisitor(false);
    visitor.visit_type_mut(&mut written_type.clone());
    visitor.0
}
