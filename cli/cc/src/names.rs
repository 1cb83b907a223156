//! What each name in a function stands for, and how the function uses its local variables.

use std::collections::BTreeMap;

use lang_c::{
    ast::*,
    span::{Node, Span},
    visit::{self, Visit},
};

use crate::{
    pragma::MARKER,
    types::{Base, Type, Types, has_storage, name_of, named_parameters},
};

pub(crate) struct Local {
    pub kind: Type,
    pub is_parameter: bool,
    pub is_static: bool,
    is_register: bool,
    /// Whether its address may be taken.
    has_address: bool,
    uses: usize,
    /// Those of its uses that only store a whole element through it.
    stores: usize,
}

impl Local {
    pub fn rank(&self) -> usize {
        if self.is_parameter { 0 } else { self.kind.rank() }
    }

    /// Whether it could be a marked call's output.
    pub fn may_be_output(&self) -> bool {
        !self.is_register
            && self.kind.is_mutable() | self.is_parameter
            && (self.has_address || self.rank() > 0 || self.kind.base == Base::Unknown)
    }

    /// Whether the function never reads what this pointer leads to.
    pub fn is_only_stored_through(&self) -> bool {
        self.uses == self.stores && self.kind.base == Base::Number
    }
}

#[derive(Default)]
pub(crate) struct Names<'a> {
    /// By the offset of the name in the declaration.
    pub locals: BTreeMap<usize, Local>,
    /// The declaration of each use of a local.
    declarations: BTreeMap<usize, usize>,
    /// The uses of all other names, each with whether it is called.
    pub outer: Vec<(&'a Node<Identifier>, bool)>,
    /// The statements that follow pragmas.
    pub marked: Vec<Marked<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Marked<'a> {
    /// The pragma's number and its sizes.
    pub pragma: &'a Node<CallExpression>,
    pub statement: &'a Node<Statement>,
}

impl<'a> Marked<'a> {
    pub fn of(statement: &'a Statement) -> Option<Self> {
        let Statement::While(Node { node: WhileStatement { expression, statement }, .. }) = statement else {
            return None;
        };
        let Expression::Call(pragma) = &expression.node else { return None };
        (identifier(&pragma.node.callee.node)?.node.name == MARKER).then_some(Self { pragma, statement })
    }

    /// Whether the statement assigns the call's result through a cast.
    pub fn has_cast(&self) -> bool {
        let Statement::Expression(Some(whole)) = &self.statement.node else { return false };
        matches!(&whole.node, Expression::BinaryOperator(it) if matches!(it.node.rhs.node, Expression::Cast(_)))
    }

    /// The statement's call, and what its result is assigned to.
    pub fn call(&self) -> Option<(&'a Node<CallExpression>, Option<&'a Node<Expression>>)> {
        let Statement::Expression(Some(whole)) = &self.statement.node else { return None };
        let (value, target) = match &whole.node {
            Expression::BinaryOperator(it) if it.node.operator.node == BinaryOperator::Assign => {
                (&it.node.rhs, Some(&*it.node.lhs))
            }
            _ => (whole, None),
        };
        if let Expression::Call(call) = without_casts(&value.node) { Some((call, target)) } else { None }
    }
}

pub(crate) fn identifier(expression: &Expression) -> Option<&Node<Identifier>> {
    if let Expression::Identifier(name) = expression { Some(name) } else { None }
}

pub(crate) fn without_casts(expression: &Expression) -> &Expression {
    if let Expression::Cast(cast) = expression {
        without_casts(&cast.node.expression.node)
    } else {
        expression
    }
}

/// The variable that an object is, or is a member of.
fn variable_of(object: &Expression) -> Option<&Node<Identifier>> {
    match object {
        Expression::Member(it) if it.node.operator.node == MemberOperator::Direct => {
            variable_of(&it.node.expression.node)
        }
        _ => identifier(object),
    }
}

/// The pointer through which `p[i]`, `*(p + i)` or `*p++` reaches an element.
fn pointer_of(element: &Expression, is_reached: bool) -> Option<&Node<Identifier>> {
    match element {
        Expression::BinaryOperator(it) => match it.node.operator.node {
            BinaryOperator::Index => pointer_of(&it.node.lhs.node, true),
            BinaryOperator::Plus => pointer_of(&it.node.lhs.node, is_reached),
            _ => None,
        },
        Expression::UnaryOperator(it) => match it.node.operator.node {
            UnaryOperator::Indirection => pointer_of(&it.node.operand.node, true),
            UnaryOperator::PostIncrement => pointer_of(&it.node.operand.node, is_reached),
            _ => None,
        },
        _ => identifier(element).filter(|_| is_reached),
    }
}

impl<'a> Names<'a> {
    pub fn of_function(function: &'a FunctionDefinition, types: &Types) -> Self {
        let mut resolver = Resolver { types, names: Self::default(), scopes: vec![BTreeMap::new()] };
        for (specifiers, declarator) in named_parameters(function) {
            resolver.declare(specifiers, declarator, true);
        }
        resolver.visit_statement(&function.statement.node, &function.statement.span);
        resolver.names
    }

    pub fn of_initializer(initializer: &'a Node<Initializer>, types: &Types) -> Self {
        let mut resolver = Resolver { types, names: Self::default(), scopes: Vec::new() };
        resolver.visit_initializer(&initializer.node, &initializer.span);
        resolver.names
    }

    pub fn local(&self, name: &Node<Identifier>) -> Option<&Local> {
        self.locals.get(self.declarations.get(&name.span.start)?)
    }

    fn local_mut(&mut self, name: Option<&Node<Identifier>>) -> Option<&mut Local> {
        self.locals.get_mut(self.declarations.get(&name?.span.start)?)
    }
}

struct Resolver<'a, 't> {
    types: &'t Types,
    names: Names<'a>,
    /// `None` for a name that a block declares as one of the file's.
    scopes: Vec<BTreeMap<&'a str, Option<usize>>>,
}

impl<'a> Resolver<'a, '_> {
    fn declare(
        &mut self,
        specifiers: &[Node<DeclarationSpecifier>],
        declarator: &'a Declarator,
        is_parameter: bool,
    ) {
        let (Some(name), Some(scope)) = (name_of(declarator), self.scopes.last_mut()) else { return };
        let (kind, has) =
            (self.types.declared(specifiers, Some(declarator)), |class| has_storage(specifiers, class));
        let is_local = is_parameter
            || !(kind.is_function()
                || has(StorageClassSpecifier::Extern)
                || has(StorageClassSpecifier::Typedef));
        scope.insert(&name.node.name, is_local.then_some(name.span.start));
        if is_local {
            let (is_static, is_register) =
                (has(StorageClassSpecifier::Static), has(StorageClassSpecifier::Register));
            let local =
                Local { kind, is_parameter, is_static, is_register, has_address: false, uses: 0, stores: 0 };
            self.names.locals.insert(name.span.start, local);
        }
    }

    fn resolve(&mut self, name: &'a Node<Identifier>, is_called: bool) {
        match self.scopes.iter().rev().find_map(|scope| scope.get(&*name.node.name)) {
            Some(Some(declaration)) => {
                self.names.declarations.insert(name.span.start, *declaration);
                self.names.local_mut(Some(name)).into_iter().for_each(|local| local.uses += 1);
            }
            _ => self.names.outer.push((name, is_called)),
        }
    }

    fn note_address(&mut self, object: &Expression) {
        self.names.local_mut(variable_of(object)).into_iter().for_each(|local| local.has_address = true);
    }
}

impl<'a> Visit<'a> for Resolver<'a, '_> {
    fn visit_statement(&mut self, statement: &'a Statement, span: &'a Span) {
        self.scopes.push(BTreeMap::new());
        visit::visit_statement(self, statement, span);
        self.scopes.pop();
        if let Some(marked) = Marked::of(statement) {
            marked.call().and_then(|(_, target)| target).inspect(|target| self.note_address(&target.node));
            self.names.marked.push(marked);
        }
    }

    fn visit_declaration(&mut self, declaration: &'a Declaration, _: &'a Span) {
        declaration.specifiers.iter().for_each(|it| self.visit_declaration_specifier(&it.node, &it.span));
        for InitDeclarator { declarator, initializer } in declaration.declarators.iter().map(|it| &it.node) {
            self.visit_declarator(&declarator.node, &declarator.span);
            self.declare(&declaration.specifiers, &declarator.node, false);
            initializer.iter().for_each(|it| self.visit_initializer(&it.node, &it.span));
        }
    }

    fn visit_expression(&mut self, expression: &'a Expression, span: &'a Span) {
        match expression {
            Expression::Identifier(name) => return self.resolve(name, false),
            Expression::Call(call) if let Some(name) = identifier(&call.node.callee.node) => {
                self.resolve(name, true);
                return call.node.arguments.iter().for_each(|it| self.visit_expression(&it.node, &it.span));
            }
            _ => visit::visit_expression(self, expression, span),
        }
        match expression {
            Expression::UnaryOperator(it) if it.node.operator.node == UnaryOperator::Address => {
                self.note_address(&it.node.operand.node)
            }
            // A member may be an array, whose name gives its address.
            Expression::Member(_) => self.note_address(expression),
            Expression::BinaryOperator(it) if it.node.operator.node == BinaryOperator::Assign => {
                self.names
                    .local_mut(pointer_of(&it.node.lhs.node, false))
                    .into_iter()
                    .for_each(|local| local.stores += 1);
            }
            _ => {}
        }
    }
}
