//! Reads and rewrites the type that awaiting a function yields.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{
    GenericArgument, PathArguments, PathSegment, ReturnType, Signature, Type, TypeParamBound, parse_quote,
};

use super::tokens::contains_token;
use super::types::get_last_segment;

/// Returns the type that awaiting the function yields, or `None` if it is omitted or unknown.
pub(crate) fn find_output(signature: &mut Signature) -> Option<&mut Type> {
    let ReturnType::Type(_, return_type) = &mut signature.output else { return None };
    if signature.asyncness.is_some() { Some(return_type) } else { find_output_in_type(return_type) }
}

/// [`find_output`], with `()` for an omitted type.
pub(crate) fn get_output(signature: &mut Signature) -> Type {
    find_output(signature).map_or_else(|| parse_quote!(()), |output| output.clone())
}

/// Returns the `T` in `impl Future<Output = T>`, `Pin<Box<dyn Future<Output = T>>>` or `BoxFuture<'_, T>`.
fn find_output_in_type(future: &mut Type) -> Option<&mut Type> {
    let bounds = match future {
        Type::Group(group) => return find_output_in_type(&mut group.elem),
        Type::Path(path_type) => return find_output_in_segment(path_type.path.segments.last_mut()?),
        Type::ImplTrait(opaque) => &mut opaque.bounds,
        Type::TraitObject(object) => &mut object.bounds,
        _ => return None,
    };
    bounds.iter_mut().find_map(|bound| match bound {
        TypeParamBound::Trait(bound) => find_output_in_segment(bound.path.segments.last_mut()?),
        _ => None,
    })
}

fn find_output_in_segment(segment: &mut PathSegment) -> Option<&mut Type> {
    let PathArguments::AngleBracketed(generics) = &mut segment.arguments else { return None };
    match generics.args.last_mut()? {
        GenericArgument::AssocType(binding) if binding.ident == "Output" => Some(&mut binding.ty),
        GenericArgument::Type(inner) => {
            if segment.ident.to_string().ends_with("Future") {
                Some(inner)
            } else {
                find_output_in_type(inner)
            }
        }
        _ => None,
    }
}

/// Whether the name of a type or trait in the return type ends in `Future`.
pub(crate) fn names_future(signature: &Signature) -> bool {
    let is_future =
        |token: &_| matches!(token, TokenTree::Ident(name) if name.to_string().ends_with("Future"));
    contains_token(&signature.output.to_token_stream(), &is_future)
}

/// Whether the name of `output` ends in `Result`.
pub(crate) fn is_result(output: &Type) -> bool {
    get_last_segment(output).is_some_and(|segment| segment.ident.to_string().ends_with("Result"))
}

/// Changes the function's output from `T` to `Result<T, LockError>`.
pub(crate) fn wrap_in_result(signature: &mut Signature, core_path: &TokenStream) {
    let value = get_output(signature);
    let result: Type = parse_quote!(::core::result::Result<#value, #core_path::LockError>);
    match find_output(signature) {
        Some(output) => *output = result,
        None => signature.output = parse_quote!(-> #result),
    }
}

/// Returns the body's type, with `_` for each `impl Trait`, which an expression cannot name.
pub(crate) fn get_body_type(signature: &mut Signature) -> Type {
    struct EraseImplTrait;
    impl VisitMut for EraseImplTrait {
        fn visit_type_mut(&mut self, part: &mut Type) {
            match part {
                Type::ImplTrait(_) => *part = parse_quote!(_),
                _ => visit_mut::visit_type_mut(self, part),
            }
        }
    }

    let mut body_type = get_output(signature);
    EraseImplTrait.visit_type_mut(&mut body_type);
    body_type
}
