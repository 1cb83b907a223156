//! As much of C's types as the translation needs: what is a pointer, an array or constant.

use std::collections::{BTreeMap, BTreeSet};

use lang_c::{
    ast::*,
    span::{Node, Span},
    visit::{self, Visit},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layer {
    Pointer { is_const: bool },
    Array,
    Function,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) enum Base {
    /// Or void.
    #[default]
    Number,
    /// A struct or a union, by its tag or else by its offset.
    Record(String),
    /// The type of an expression.
    Unknown,
}

#[derive(Clone, Default)]
pub(crate) struct Type {
    /// The outermost first.
    pub layers: Vec<Layer>,
    pub base: Base,
    is_const: bool,
}

impl Type {
    pub fn is_function(&self) -> bool {
        self.layers.first() == Some(&Layer::Function)
    }

    /// The type of a function's result.
    pub fn returned(&self) -> Self {
        Self { layers: self.layers.iter().skip(1).copied().collect(), ..self.clone() }
    }

    /// How many subscripts lead from an array to its elements.
    pub fn rank(&self) -> usize {
        self.layers.iter().take_while(|layer| **layer == Layer::Array).count()
    }

    pub fn is_mutable(&self) -> bool {
        match self.layers.get(self.rank()) {
            Some(Layer::Pointer { is_const }) => !is_const,
            Some(_) => false,
            None => !self.is_const,
        }
    }
}

/// The declarators of a name, the innermost first.
fn nested(declarator: &Declarator) -> Vec<&Declarator> {
    let inner = if let DeclaratorKind::Declarator(inner) = &declarator.kind.node {
        nested(&inner.node)
    } else {
        Vec::new()
    };
    [inner, vec![declarator]].concat()
}

/// The outermost part of the type first.
fn derivations(declarator: &Declarator) -> impl Iterator<Item = &DerivedDeclarator> {
    nested(declarator).into_iter().flat_map(|declarator| {
        let (pointers, suffixes): (Vec<_>, Vec<_>) = declarator
            .derived
            .iter()
            .map(|it| &it.node)
            .partition(|it| matches!(it, DerivedDeclarator::Pointer(_)));
        suffixes.into_iter().chain(pointers.into_iter().rev())
    })
}

pub(crate) fn name_of(declarator: &Declarator) -> Option<&Node<Identifier>> {
    if let DeclaratorKind::Identifier(name) = &nested(declarator)[0].kind.node { Some(name) } else { None }
}

/// `None` unless it declares a function with a fixed list of typed parameters.
pub(crate) fn parameters(declarator: &Declarator) -> Option<&[Node<ParameterDeclaration>]> {
    let is_void = |it: &Node<DeclarationSpecifier>| matches!(&it.node, DeclarationSpecifier::TypeSpecifier(it) if it.node == TypeSpecifier::Void);
    match derivations(declarator).next()? {
        DerivedDeclarator::KRFunction(names) if names.is_empty() => Some(&[]),
        DerivedDeclarator::Function(function) if function.node.ellipsis == Ellipsis::None => match &function
            .node
            .parameters[..]
        {
            [only] if only.node.declarator.is_none() && only.node.specifiers.iter().any(is_void) => Some(&[]),
            all => Some(all),
        },
        _ => None,
    }
}

/// The named parameters of a function's definition, whatever its form.
pub(crate) fn named_parameters(
    function: &FunctionDefinition,
) -> Vec<(&[Node<DeclarationSpecifier>], &Declarator)> {
    let listed = match derivations(&function.declarator.node).next() {
        Some(DerivedDeclarator::Function(it)) => &it.node.parameters[..],
        _ => &[],
    };
    let listed =
        listed.iter().filter_map(|it| Some((&it.node.specifiers[..], &it.node.declarator.as_ref()?.node)));
    let old = function.declarations.iter().flat_map(|all| {
        all.node.declarators.iter().map(|it| (&all.node.specifiers[..], &it.node.declarator.node))
    });
    listed.chain(old).collect()
}

pub(crate) fn has_storage(specifiers: &[Node<DeclarationSpecifier>], class: StorageClassSpecifier) -> bool {
    specifiers.iter().any(|it| matches!(&it.node, DeclarationSpecifier::StorageClass(it) if it.node == class))
}

/// The types that a file names. Those of all its scopes are in one table.
#[derive(Default)]
pub(crate) struct Types {
    typedefs: BTreeMap<String, Type>,
    records_with_pointers: BTreeSet<String>,
    /// The names of members that are bit-fields in some struct, and so may have no address.
    pub bit_fields: BTreeSet<String>,
}

fn record_name(record: &StructType, span: &Span) -> String {
    record.identifier.as_ref().map_or_else(|| span.start.to_string(), |tag| tag.node.name.clone())
}

impl Types {
    pub fn of(unit: &TranslationUnit) -> Self {
        let mut types = Self::default();
        types.visit_translation_unit(unit);
        types
    }

    pub fn is_typedef(&self, name: &str) -> bool {
        self.typedefs.contains_key(name)
    }

    pub fn declared(
        &self,
        specifiers: &[Node<DeclarationSpecifier>],
        declarator: Option<&Declarator>,
    ) -> Type {
        let kinds = specifiers.iter().filter_map(|it| {
            if let DeclarationSpecifier::TypeSpecifier(it) = &it.node { Some(&it.node) } else { None }
        });
        let is_const = specifiers.iter().any(|it| matches!(&it.node, DeclarationSpecifier::TypeQualifier(it) if it.node == TypeQualifier::Const));
        self.compose(kinds, is_const, declarator)
    }

    fn compose<'a>(
        &self,
        mut kinds: impl Iterator<Item = &'a TypeSpecifier>,
        is_const: bool,
        declarator: Option<&Declarator>,
    ) -> Type {
        let named = kinds.find_map(|kind| match kind {
            TypeSpecifier::TypedefName(name) => self.typedefs.get(&name.node.name).cloned(),
            TypeSpecifier::Struct(it) => {
                Some(Type { base: Base::Record(record_name(&it.node, &it.span)), ..Type::default() })
            }
            TypeSpecifier::TypeOf(_) => Some(Type { base: Base::Unknown, ..Type::default() }),
            _ => None,
        });
        let mut whole = named.unwrap_or_default();
        let rank = whole.rank();
        match whole.layers.get_mut(rank) {
            Some(Layer::Pointer { is_const: pointer }) => *pointer |= is_const,
            _ => whole.is_const |= is_const,
        }
        let is_const = |it: &Node<PointerQualifier>| matches!(&it.node, PointerQualifier::TypeQualifier(it) if it.node == TypeQualifier::Const);
        let layers = declarator.into_iter().flat_map(derivations).map(|derived| match derived {
            DerivedDeclarator::Pointer(all) | DerivedDeclarator::Block(all) => {
                Layer::Pointer { is_const: all.iter().any(is_const) }
            }
            DerivedDeclarator::Array(_) => Layer::Array,
            DerivedDeclarator::Function(_) | DerivedDeclarator::KRFunction(_) => Layer::Function,
        });
        Type { layers: layers.chain(whole.layers).collect(), ..whole }
    }

    /// Whether what is left after the type's first `skipped` layers holds an address, which means nothing elsewhere.
    pub fn holds_pointers(&self, whole: &Type, skipped: usize) -> bool {
        whole.layers.iter().skip(skipped).any(|layer| *layer != Layer::Array)
            || matches!(&whole.base, Base::Record(name) if self.records_with_pointers.contains(name))
    }
}

impl<'ast> Visit<'ast> for Types {
    fn visit_declaration(&mut self, declaration: &'ast Declaration, span: &'ast Span) {
        visit::visit_declaration(self, declaration, span);
        if has_storage(&declaration.specifiers, StorageClassSpecifier::Typedef) {
            for declarator in declaration.declarators.iter().map(|it| &it.node.declarator.node) {
                let named = self.declared(&declaration.specifiers, Some(declarator));
                self.typedefs.extend(name_of(declarator).map(|name| (name.node.name.clone(), named)));
            }
        }
    }

    fn visit_struct_type(&mut self, record: &'ast StructType, span: &'ast Span) {
        visit::visit_struct_type(self, record, span);
        for field in record.declarations.iter().flatten() {
            let StructDeclaration::Field(Node { node: field, .. }) = &field.node else { continue };
            let kinds = || {
                field.specifiers.iter().filter_map(|it| {
                    if let SpecifierQualifier::TypeSpecifier(it) = &it.node { Some(&it.node) } else { None }
                })
            };
            let declarators =
                field.declarators.iter().map(|it| it.node.declarator.as_ref().map(|it| &it.node));
            if declarators.chain([None]).any(|it| self.holds_pointers(&self.compose(kinds(), false, it), 0)) {
                self.records_with_pointers.insert(record_name(record, span));
            }
            let narrow = field.declarators.iter().filter(|it| it.node.bit_width.is_some());
            self.bit_fields.extend(
                narrow.filter_map(|it| Some(name_of(&it.node.declarator.as_ref()?.node)?.node.name.clone())),
            );
        }
    }
}
