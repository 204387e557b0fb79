//! The variables that argument patterns bind.

use syn::visit_mut::{self, VisitMut};
use syn::{Ident, Pat, PatIdent, PatRest, PatWild};

/// Returns the variable of a pattern such as `id` or `mut id`, and `None` for any other pattern.
pub(crate) fn get_plain_variable(pattern: &Pat) -> Option<&Ident> {
    match pattern {
        Pat::Ident(PatIdent { ident, by_ref: None, subpat: None, .. }) => Some(ident),
        _ => None,
    }
}

pub(crate) fn list_bindings(pattern: &Pat) -> Vec<Ident> {
    let mut variables = Vec::new();
    for_each_binding(&mut pattern.clone(), |binding| variables.push(binding.ident.clone()));
    variables
}

pub(crate) fn for_each_binding(pattern: &mut Pat, visit: impl FnMut(&mut PatIdent)) {
    struct BindingVisitor<F>(F);
    impl<F: FnMut(&mut PatIdent)> VisitMut for BindingVisitor<F> {
        fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
            self.0(binding);
            visit_mut::visit_pat_ident_mut(self, binding);
        }
    }
    BindingVisitor(visit).visit_pat_mut(pattern);
}

/// Whether `pattern` contains `_` or `..`, and so leaves a part of the value unbound.
pub(crate) fn has_unbound_part(pattern: &Pat) -> bool {
    struct UnboundPartVisitor(bool);
    impl VisitMut for UnboundPartVisitor {
        fn visit_pat_wild_mut(&mut self, _: &mut PatWild) {
            self.0 = true;
        }

        fn visit_pat_rest_mut(&mut self, _: &mut PatRest) {
            self.0 = true;
        }
    }
    let mut visitor = UnboundPartVisitor(false);
    visitor.visit_pat_mut(&mut pattern.clone());
    visitor.0
}

/// Returns `pattern` without `&`, `ref` and `mut`, which binds the same names against a reference.
pub(crate) fn to_borrow_pattern(pattern: &Pat) -> Pat {
    struct RemoveBindingModes;
    impl VisitMut for RemoveBindingModes {
        fn visit_pat_mut(&mut self, pattern: &mut Pat) {
            visit_mut::visit_pat_mut(self, pattern);
            match pattern {
                Pat::Reference(reference) => *pattern = (*reference.pat).clone(),
                Pat::Ident(binding) => {
                    binding.by_ref = None;
                    binding.mutability = None;
                }
                _ => {}
            }
        }
    }
    let mut borrow_pattern = pattern.clone();
    RemoveBindingModes.visit_pat_mut(&mut borrow_pattern);
    borrow_pattern
}
