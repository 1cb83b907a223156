//! Makes the program wait before it uses memory that a task has yet to write.
//!
//! Each use of an object through a pointer, of a global, or of a local whose address is known, gets a check. The
//! functions that tasks run get none, and neither does the C library. A call of those waits for all outputs if it
//! passes anything but numbers.

use std::collections::{BTreeMap, BTreeSet};

use lang_c::{
    ast::*,
    span::{Node, Span},
    visit::{self, Visit},
};

use crate::{
    Refusal,
    edits::Edits,
    names::{Marked, Names, identifier},
    program::{Program, SymbolId},
    site::{self, Guarded, Site},
    types::{has_storage, name_of, named_parameters},
};

/// The runtime has its own version of these, which waits for less.
const WRAPPED: [&str; 7] = ["free", "memcpy", "memmove", "memset", "memcmp", "fread", "fwrite"];
/// The arguments of these are no ordinary values.
const SPECIAL: [&str; 5] = [
    "__builtin_va_",
    "__builtin_constant_p",
    "__builtin_object_size",
    "__builtin_dynamic_object_size",
    "__builtin_classify_type",
];
/// An array or a function is not read when it is named. Only those turn into a pointer of another type.
const CHECK_OBJECT: &str = "); if (__builtin_classify_type(*__covey_p) != 5 || __builtin_types_compatible_p(__typeof__(*__covey_p), \
    __typeof__((0, *__covey_p)))) __covey_access(__covey_p, sizeof (0, *__covey_p)); __covey_p; }))";
const WAIT_AT_EXIT: &str = " char __covey_exit __attribute__((cleanup(__covey_wait_at_exit))); ";

/// Returns the edits of one file, and its marked calls. `in_tasks` has the functions that tasks run, and `places`
/// counts the marked calls of each file and line, since a macro can make several.
pub(crate) fn instrument<'a>(
    program: &Program<'a>,
    file: usize,
    in_tasks: &BTreeSet<SymbolId<'a>>,
    places: &mut BTreeMap<String, usize>,
) -> Result<(Edits, Vec<Site>), Refusal> {
    let (mut edits, mut sites) = (Edits::default(), Vec::new());
    for (name, symbol) in &program.0[file].symbols {
        let Some((function, names)) = &symbol.body else { continue };
        if in_tasks.contains(&(file, name)) {
            for Marked { pragma, .. } in &names.marked {
                // In a task, a marked call is a plain one. Its `while` becomes a loop of one round.
                edits.replace(
                    Span::span(pragma.span.start - "while (".len(), pragma.span.end),
                    "for (int __covey_once = 1; __covey_once; __covey_once = 0",
                );
            }
            continue;
        }
        let mut guards = Guards { program, file, in_tasks, places, names, edits, sites: Vec::new() };
        guards.function(function);
        sites.extend(guards.sites.into_iter().collect::<Result<Vec<_>, _>>()?);
        edits = guards.edits;
    }
    Ok((edits, sites))
}

struct Guards<'p, 'a> {
    program: &'p Program<'a>,
    file: usize,
    in_tasks: &'p BTreeSet<SymbolId<'a>>,
    places: &'p mut BTreeMap<String, usize>,
    names: &'p Names<'a>,
    edits: Edits,
    sites: Vec<Result<Site, Refusal>>,
}

/// What an expression has in it.
#[derive(Default)]
struct Content {
    has_call: bool,
    /// It would end with a block that is put around it.
    has_compound_literal: bool,
}

impl Content {
    fn of(expression: &Expression, span: &Span) -> Self {
        let mut content = Self::default();
        content.visit_expression(expression, span);
        content
    }
}

impl<'a> Visit<'a> for Content {
    fn visit_expression(&mut self, expression: &'a Expression, span: &'a Span) {
        self.has_call |= matches!(expression, Expression::Call(_) | Expression::Statement(_));
        self.has_compound_literal |= matches!(expression, Expression::CompoundLiteral(_));
        visit::visit_expression(self, expression, span);
    }
}

fn declarators(declaration: &Declaration) -> impl Iterator<Item = &Declarator> {
    declaration.declarators.iter().map(|it| &it.node.declarator.node)
}

impl<'a> Guards<'_, 'a> {
    fn function(&mut self, function: &'a FunctionDefinition) {
        let (parameters, start) = (
            self.tracked(named_parameters(function).into_iter().map(|it| it.1)),
            function.statement.span.start + 1,
        );
        self.track(&parameters, start, start);
        if self
            .names
            .outer
            .iter()
            .any(|(name, _)| name.node.name.contains("alloca") && !name.node.name.contains("allocat"))
        {
            self.edits.insert(start, WAIT_AT_EXIT);
        }
        self.visit_statement(&function.statement.node, &function.statement.span);
    }

    /// Those of the variables that could be outputs, and whose memory is used for something else later.
    fn tracked(&self, declarators: impl Iterator<Item = &'a Declarator>) -> Vec<&'a Node<Identifier>> {
        let is_tracked = |name: &&Node<Identifier>| {
            self.names.locals.get(&name.span.start).is_some_and(|it| it.may_be_output() && !it.is_static)
        };
        declarators.filter_map(name_of).filter(is_tracked).collect()
    }

    /// Has the runtime forget the variables' outputs when their block ends. That is arranged at the block's `start`,
    /// since C compilers may refuse a jump past it.
    fn track(&mut self, variables: &[&Node<Identifier>], start: usize, declared: usize) {
        for Node { node: Identifier { name }, span } in variables {
            let local = format!("__covey_l{}", span.start);
            self.edits.insert(
                start,
                format!(" struct __covey_local {local} __attribute__((cleanup(__covey_untrack))) = {{0}};"),
            );
            self.edits.insert(declared, format!(" __covey_track(&{local}, &{name}, sizeof *&{name});"));
        }
    }

    fn wrap(&mut self, span: &Span, (before, after): (&str, &str), inside: impl FnOnce(&mut Self)) {
        self.edits.insert(span.start, before);
        inside(self);
        self.edits.insert(span.end, after);
    }

    fn may_be_output(&self, object: &Expression) -> bool {
        match object {
            Expression::Identifier(name) => match self.names.local(name) {
                Some(local) => local.may_be_output() && local.rank() == 0,
                None => (self.program.find(self.file, &name.node.name)).is_some_and(|(_, it)| {
                    it.kind.is_mutable() && it.kind.rank() == 0 && it.system_header.is_none()
                }),
            },
            Expression::Member(it) => {
                it.node.operator.node == MemberOperator::Indirect
                    || self.may_be_output(&it.node.expression.node)
            }
            Expression::UnaryOperator(it) => it.node.operator.node == UnaryOperator::Indirection,
            Expression::BinaryOperator(it) => it.node.operator.node == BinaryOperator::Index,
            _ => false,
        }
    }

    /// Checks what is read to find an object, and not the object.
    fn visit_object(&mut self, object: &'a Expression, span: &'a Span) {
        match object {
            Expression::Member(it) if it.node.operator.node == MemberOperator::Direct => {
                self.visit_object(&it.node.expression.node, &it.node.expression.span)
            }
            Expression::Call(_) => self.visit_expression(object, span),
            _ => visit::visit_expression(self, object, span),
        }
    }

    fn visit_call(&mut self, call: &'a Node<CallExpression>, span: &Span) {
        let CallExpression { callee, arguments } = &call.node;
        let name = identifier(&callee.node).filter(|name| self.names.local(name).is_none());
        let found = name.and_then(|name| self.program.find(self.file, &name.node.name));
        let (is_library, word) =
            (found.is_some_and(|(_, it)| it.system_header.is_some()), name.map_or("", |it| &it.node.name));
        let is_checked = found.is_some_and(|(id, it)| it.body.is_some() && !self.in_tasks.contains(&id));
        if SPECIAL.iter().any(|start| word.starts_with(start)) {
            return;
        } else if is_checked || (is_library && WRAPPED.contains(&word)) {
            self.edits
                .insert(name.map_or(span, |it| &it.span).start, if is_library { "__covey_" } else { "" });
            return arguments.iter().for_each(|it| self.visit_expression(&it.node, &it.span));
        }
        // A child process cannot ask for the outputs.
        let reads_only_arguments = (is_library && word != "fork")
            || word.starts_with("__builtin_")
            || found.is_some_and(|(_, it)| it.body.is_some());
        let source = self.program.0[self.file].source;
        let passed = Vec::from_iter(arguments.iter().map(|it| (it, self.may_lead_to_output(&it.node))));
        let classes = passed
            .iter()
            .filter(|(_, may)| *may)
            .map(|(it, _)| format!("__covey_pass(__builtin_classify_type({})), ", source.text(it.span)));
        let waits =
            if reads_only_arguments { classes.collect() } else { "__covey_wait_for_all(), ".to_owned() };
        self.wrap(span, (&format!("({waits}"), ")"), |guards| {
            guards.visit_expression(&callee.node, &callee.span);
            for (argument, may) in passed {
                // The argument may make marked calls itself.
                let content = Content::of(&argument.node, &argument.span);
                let class = if reads_only_arguments { "__builtin_classify_type(__covey_v)" } else { "5" };
                let after = format!("); __covey_pass({class}); __covey_v; }})");
                let is_late = may
                    && content.has_call
                    && !content.has_compound_literal
                    && !word.starts_with("__builtin_choose");
                let around = if is_late { ("({ __auto_type __covey_v = (0, ", &*after) } else { ("", "") };
                guards.wrap(&argument.span, around, |guards| {
                    guards.visit_expression(&argument.node, &argument.span)
                });
            }
        });
    }

    /// Literals and the library's own variables, such as `stderr`, cannot.
    fn may_lead_to_output(&self, argument: &Expression) -> bool {
        match argument {
            Expression::Constant(_) | Expression::StringLiteral(_) => false,
            Expression::Cast(cast) => self.may_lead_to_output(&cast.node.expression.node),
            Expression::Identifier(name) if self.names.local(name).is_none() => self
                .program
                .find(self.file, &name.node.name)
                .is_some_and(|(_, it)| it.system_header.is_none()),
            _ => true,
        }
    }

    fn text(
        &mut self,
        expression: &'a Node<Expression>,
        visit: impl FnOnce(&mut Self, &'a Expression, &'a Span),
    ) -> String {
        let outer = std::mem::take(&mut self.edits);
        visit(self, &expression.node, &expression.span);
        format!(
            "({})",
            std::mem::replace(&mut self.edits, outer)
                .apply(self.program.0[self.file].source, expression.span)
        )
    }
}

impl<'a> Guarded<'a> for Guards<'_, 'a> {
    fn value(&mut self, expression: &'a Node<Expression>) -> String {
        self.text(expression, Self::visit_expression)
    }

    fn object(&mut self, expression: &'a Node<Expression>) -> String {
        self.text(expression, Self::visit_object)
    }
}

impl<'a> Visit<'a> for Guards<'_, 'a> {
    fn visit_statement(&mut self, statement: &'a Statement, span: &'a Span) {
        if let Some(marked) = Marked::of(statement) {
            let (path, line) = self.program.0[self.file].source.place(marked.pragma.span.start);
            let place = format!("{path}:{line}");
            let name = match *self.places.entry(place.clone()).and_modify(|count| *count += 1).or_insert(1) {
                1 => place,
                count => format!("{place} ({count})"),
            };
            let site = site::write(self.program, self.file, self.names, (marked, name), self);
            site.iter().for_each(|site| self.edits.replace(*span, site.in_program.clone()));
            return self.sites.push(site);
        }
        let plainly = |guards: &mut Self| visit::visit_statement(guards, statement, span);
        match statement {
            Statement::Compound(items) => {
                let declarations = items
                    .iter()
                    .filter_map(|it| if let BlockItem::Declaration(it) = &it.node { Some(it) } else { None });
                declarations.for_each(|it| {
                    self.track(&self.tracked(declarators(&it.node)), span.start + 1, it.span.end)
                });
                plainly(self);
            }
            Statement::For(it) if matches!(&it.node.initializer.node, ForInitializer::Declaration(it) if !self.tracked(declarators(&it.node)).is_empty()) => {
                self.wrap(span, (&format!("{{{WAIT_AT_EXIT}"), "}"), plainly)
            }
            Statement::Asm(_) => self.wrap(span, ("{ __covey_wait_for_all(); ", "}"), |_| {}),
            _ => plainly(self),
        }
    }

    fn visit_expression(&mut self, expression: &'a Expression, span: &'a Span) {
        let bit_fields = &self.program.0[self.file].types.bit_fields;
        match expression {
            Expression::SizeOfTy(_)
            | Expression::SizeOfVal(_)
            | Expression::AlignOf(_)
            | Expression::OffsetOf(_) => {}
            Expression::Call(call) => self.visit_call(call, span),
            Expression::UnaryOperator(it) if it.node.operator.node == UnaryOperator::Address => {
                self.visit_object(&it.node.operand.node, &it.node.operand.span)
            }
            _ if !self.may_be_output(expression) => self.visit_object(expression, span),
            _ if Content::of(expression, span).has_compound_literal => {
                self.wrap(span, ("(*(__covey_wait_for_all(), &(", ")))"), |guards| {
                    guards.visit_object(expression, span)
                })
            }
            Expression::Member(it) if bit_fields.contains(&it.node.identifier.node.name) => {
                let whole = &it.node.expression;
                let around = match it.node.operator.node {
                    MemberOperator::Direct => ("", ""),
                    MemberOperator::Indirect => (
                        "({ __auto_type __covey_p = (",
                        "); __covey_access(__covey_p, sizeof *__covey_p); __covey_p; })",
                    ),
                };
                self.wrap(&whole.span, around, |guards| guards.visit_expression(&whole.node, &whole.span))
            }
            _ => self.wrap(span, ("(*({ __auto_type __covey_p = &(", CHECK_OBJECT), |guards| {
                guards.visit_object(expression, span)
            }),
        }
    }

    /// The initialiser of a static variable is constant.
    fn visit_declaration(&mut self, declaration: &'a Declaration, span: &'a Span) {
        if !has_storage(&declaration.specifiers, StorageClassSpecifier::Static) {
            visit::visit_declaration(self, declaration, span);
        }
    }

    // Nothing in these is evaluated.
    fn visit_type_specifier(&mut self, _: &'a TypeSpecifier, _: &'a Span) {}
    fn visit_parameter_declaration(&mut self, _: &'a ParameterDeclaration, _: &'a Span) {}
    fn visit_extension(&mut self, _: &'a Extension, _: &'a Span) {}
    fn visit_static_assert(&mut self, _: &'a StaticAssert, _: &'a Span) {}
    fn visit_label(&mut self, _: &'a Label, _: &'a Span) {}
}
