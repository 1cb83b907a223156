//! A marked call: the code that hands it to the runtime, and the code that makes it in a task.

use lang_c::{ast::*, span::Node};

use crate::{
    Refusal,
    names::{Marked, Names, identifier, without_casts},
    pragma::Entry,
    program::{File, MISPLACED, Program},
    types::{Layer, Type, name_of, parameters},
};

pub(crate) struct Site {
    /// Its file and line, as the content of a C string.
    pub name: String,
    /// The statement that takes the call's place.
    pub in_program: String,
    /// The body of a function whose parameter `__covey_a` has the address of each argument, and last that of the result.
    pub in_task: String,
}

/// Gives the text of an expression that waits for what it reads.
pub(crate) trait Guarded<'a> {
    fn value(&mut self, expression: &'a Node<Expression>) -> String;
    /// The object itself is not read.
    fn object(&mut self, expression: &'a Node<Expression>) -> String;
}

/// The names by which a pragma may mean an argument: `a` for `a + i` or `&a[i]`, and `s` or `m` for `s->m`.
fn names_in(expression: &Expression) -> Vec<&str> {
    match without_casts(expression) {
        Expression::Identifier(name) => vec![&name.node.name],
        Expression::Member(it) => {
            [vec![&*it.node.identifier.node.name], names_in(&it.node.expression.node)].concat()
        }
        Expression::UnaryOperator(it) => names_in(&it.node.operand.node),
        Expression::BinaryOperator(it) => names_in(&it.node.lhs.node),
        _ => Vec::new(),
    }
}

struct Writer<'p, 'a> {
    program: &'p Program<'a>,
    file: usize,
    names: &'p Names<'a>,
    /// Each with the variable that holds its size in bytes, and the text of the argument that has taken it.
    entries: Vec<(&'a Entry, Option<String>, Option<String>)>,
    code: String,
    /// The initialisers of `struct __covey_argument`.
    arguments: Vec<String>,
    /// What the task checks before the call, and the arguments that it passes.
    checks: String,
    passed: Vec<String>,
}

pub(crate) fn write<'a>(
    program: &Program<'a>,
    file: usize,
    names: &Names<'a>,
    (marked, name): (Marked<'a>, String),
    guarded: &mut impl Guarded<'a>,
) -> Result<Site, Refusal> {
    let source = program.0[file].source;
    let (entries, code, arguments, checks, passed) = Default::default();
    let mut writer = Writer { program, file, names, entries, code, arguments, checks, passed };
    writer.write(marked, name, guarded).map_err(|why| source.refuse(marked.pragma.span.start, why))
}

impl<'a> Writer<'_, 'a> {
    fn file(&self) -> &File<'a> {
        &self.program.0[self.file]
    }

    fn write(
        &mut self,
        marked: Marked<'a>,
        name: String,
        guarded: &mut impl Guarded<'a>,
    ) -> Result<Site, String> {
        let (call, target) = marked.call().ok_or(MISPLACED)?;
        let callee = identifier(&call.node.callee.node)
            .filter(|name| self.names.local(name).is_none())
            .ok_or(MISPLACED)?;
        let (program, function) = (self.program, &callee.node.name);
        let declared = program.0[self.file].symbols.get(&**function);
        let (declared, listed) = declared
            .and_then(|symbol| {
                Some((
                    symbol,
                    parameters(symbol.declarator).filter(|all| all.len() == call.node.arguments.len())?,
                ))
            })
            .ok_or_else(|| format!("{function} needs a prototype with a fixed list of parameters"))?;
        self.read_sizes(marked, guarded)?;
        let returned = declared.kind.returned();
        if marked.has_cast() && returned.layers.is_empty() {
            return Err("the result must be assigned as it is: cast it in a later statement".into());
        }
        let result = target.map(|target| self.result(target, call, &returned, guarded)).transpose()?;

        let defined = program
            .find(self.file, function)
            .and_then(|(_, symbol)| Some((parameters(symbol.declarator)?, &symbol.body.as_ref()?.1)));
        let in_call = Vec::from_iter(call.node.arguments.iter().flat_map(|it| names_in(&it.node)));
        for (place, (argument, parameter)) in call.node.arguments.iter().zip(listed).enumerate() {
            let own = defined.and_then(|(all, names)| {
                Some((name_of(&all.get(place)?.node.declarator.as_ref()?.node)?, names))
            });
            let only_writes = own
                .and_then(|(name, names)| names.locals.get(&name.span.start))
                .is_some_and(|it| it.is_only_stored_through());
            let mut known_as = names_in(&argument.node);
            known_as.extend(own.map(|(name, _)| &*name.node.name).filter(|name| !in_call.contains(name)));
            self.argument((argument, &known_as), &parameter.node, only_writes, guarded)
                .map_err(|why| format!("argument {} of {function} {why}", place + 1))?;
        }
        if let Some((entry, ..)) = self.entries.iter().find(|(.., taker)| taker.is_none()) {
            return Err(format!(
                "the pragma names {}, which is neither a pointer among the arguments nor assigned the result",
                entry.name
            ));
        }

        let (count, made) = (self.arguments.len(), format!("{function}({})", self.passed.join(", ")));
        let (in_task, afterwards) = match result {
            None => (format!("{made};"), String::new()),
            Some((argument, Some(target))) => {
                self.arguments.push(argument);
                (
                    format!(
                        "__covey_expect_unit({count}, sizeof *{made}); __covey_a[{count}] = (void *){made};"
                    ),
                    format!("{target} = __covey_r;"),
                )
            }
            Some((argument, None)) => {
                self.arguments.push(argument);
                let store = format!("__builtin_memcpy(__covey_a[{count}], &__covey_r, sizeof __covey_r);");
                (
                    format!(
                        "__covey_expect_unit({count}, sizeof {made}); __auto_type __covey_r = {made}; {store}"
                    ),
                    String::new(),
                )
            }
        };
        let (Self { code, arguments, checks, .. }, (path, line)) =
            (&*self, self.file().source.place(marked.statement.span.end));
        let in_program = format!(
            "{{ {code} struct __covey_argument __covey_all[] = {{ {} {{0}} }}; __covey_call(\"{name}\", {}, __covey_all); {afterwards} }}\n# {line} \"{path}\"\n",
            String::from_iter(arguments.iter().map(|it| format!("{{{it}}}, "))),
            arguments.len()
        );
        Ok(Site { name, in_program, in_task: format!("{checks} {in_task}") })
    }

    fn read_sizes(&mut self, marked: Marked<'a>, guarded: &mut impl Guarded<'a>) -> Result<(), String> {
        let (number, sizes) = marked.pragma.node.arguments.split_first().ok_or(MISPLACED)?;
        let (source, pragmas) = (self.file().source, self.file().pragmas);
        let entries = source
            .text(number.span)
            .trim()
            .parse()
            .ok()
            .and_then(|number: usize| pragmas.get(number))
            .ok_or(MISPLACED)?;
        for (place, (entry, size)) in entries.iter().zip(sizes).enumerate() {
            let bytes = entry.has_size.then(|| format!("__covey_s{place}"));
            if let Some(bytes) = &bytes {
                self.code += &format!(
                    "unsigned long long {bytes} = (unsigned long long){} * sizeof({}); ",
                    guarded.value(size),
                    entry.element
                );
            }
            self.entries.push((entry, bytes, None));
        }
        Ok(())
    }

    /// Takes the inputs or the outputs that have the first of the names that any has. Returns the size of the first.
    fn take(
        &mut self,
        (text, known_as): (&str, &[&str]),
        is_output: bool,
        whole: Option<&str>,
    ) -> Result<Option<String>, String> {
        let Some(name) =
            known_as.iter().find(|name| self.entries.iter().any(|(entry, ..)| entry.name == **name))
        else {
            return Ok(None);
        };
        let alike = |entry: &Entry| entry.name == *name && entry.is_output == is_output;
        // Arguments that point to different places need an entry each, in their order.
        let is_open = |(entry, _, taker): &(&Entry, _, Option<String>)| {
            alike(entry) && taker.as_ref().is_none_or(|it| it == text)
        };
        let Some(place) = self.entries.iter().position(is_open) else { return Ok(None) };
        self.entries[place].2 = Some(text.into());
        let of_namesake = || {
            self.entries
                .iter()
                .filter(|(entry, ..)| entry.name == *name)
                .find_map(|(_, bytes, _)| bytes.clone())
        };
        let bytes = self.entries[place].1.clone().or_else(of_namesake).or(whole.map(String::from));
        let element = self.entries[place].0.element.trim();
        bytes.map(Some).ok_or_else(|| format!("has a size that cannot be known: write its count of elements after it, as in {element} *{name}, 10"))
    }

    /// An entry's type sets how many bytes are copied, so a wrong one must fail the build. It is right if it has the
    /// size of the buffer's innermost elements, or is one of its `rows`. A buffer of `void` can have any.
    fn check_elements(&mut self, taker: &str, scalar: &str, rows: &[&str]) {
        let taken =
            self.entries.iter().filter(|(entry, _, it)| entry.has_size && it.as_deref() == Some(taker));
        for (Entry { element, name, .. }, ..) in taken {
            let is = |kind, of| format!("__builtin_types_compatible_p({kind}, __typeof__({of})) || ");
            self.code += &format!(
                "_Static_assert({}{}sizeof({element}) == sizeof({scalar}), \
                 \"the pragma gives {name} another type than the function does\"); ",
                is("void", scalar),
                String::from_iter(rows.iter().map(|row| is(element, row))),
            );
        }
    }

    /// How many subscripts are left of an expression that is an array, or a row of one.
    fn rank(&self, expression: &Expression) -> usize {
        match expression {
            Expression::Identifier(name) => match self.names.local(name) {
                Some(local) => local.rank(),
                None => self.file().symbols.get(&*name.node.name).map_or(0, |symbol| symbol.kind.rank()),
            },
            Expression::BinaryOperator(it) if it.node.operator.node == BinaryOperator::Index => {
                self.rank(&it.node.lhs.node).saturating_sub(1)
            }
            _ => 0,
        }
    }

    /// The size of what a pointer leads to, if that is a whole array or variable.
    fn whole_size(&self, pointer: &Node<Expression>) -> Option<String> {
        let text = self.file().source.text(pointer.span);
        match &pointer.node {
            Expression::Cast(cast) => self.whole_size(&cast.node.expression),
            Expression::UnaryOperator(it) if it.node.operator.node == UnaryOperator::Address => {
                let is_element = matches!(
                    &it.node.operand.node,
                    Expression::BinaryOperator(_) | Expression::UnaryOperator(_)
                );
                (!is_element).then(|| format!("sizeof *({text})"))
            }
            other => (self.rank(other) > 0 || matches!(other, Expression::StringLiteral(_)))
                .then(|| format!("sizeof ({text})")),
        }
    }

    fn argument(
        &mut self,
        (argument, known_as): (&'a Node<Expression>, &[&str]),
        parameter: &ParameterDeclaration,
        only_writes: bool,
        guarded: &mut impl Guarded<'a>,
    ) -> Result<(), String> {
        let File { source, types, .. } = &self.program.0[self.file];
        let kind = types.declared(&parameter.specifiers, parameter.declarator.as_ref().map(|it| &it.node));
        if types.holds_pointers(&kind, 1) || kind.is_function() {
            return Err("holds pointers, which mean nothing in a task: use indices".into());
        }
        let specifiers = parameter
            .specifiers
            .iter()
            .filter(|it| matches!(it.node, DeclarationSpecifier::TypeSpecifier(_)));
        let base = Vec::from_iter(specifiers.map(|it| source.text(it.span))).join(" ");
        let (place, value) = (self.arguments.len(), guarded.value(argument));
        if kind.layers.is_empty() {
            self.code += &format!("{base} __covey_v{place} = {value}; ");
            self.arguments.push(format!("&__covey_v{place}, sizeof({base}), 0, sizeof({base})"));
            self.checks += &format!("__covey_expect_unit({place}, sizeof({base})); ");
            self.passed.push(format!("*({base} *)__covey_a[{place}]"));
            return Ok(());
        }
        // A typedef may stand for the pointer itself.
        let named = types.declared(&parameter.specifiers, None).layers;
        let is_named_pointer = matches!(named.first(), Some(Layer::Pointer { .. }));
        let unit = if is_named_pointer { format!("sizeof *({base})0") } else { format!("sizeof({base})") };
        let (whole, text) = (self.whole_size(argument), source.text(argument.span));
        let known_as = (text.trim(), known_as);
        let sizes =
            (self.take(known_as, false, whole.as_deref())?, self.take(known_as, true, whole.as_deref())?);
        let scalar = format!("{}({base} *)0", "*".repeat(named.len() + 1));
        self.check_elements(known_as.0, &scalar, &[&base, &format!("*(1 ? ({text}) : (void *)0)")]);
        let (input, output) = match (sizes, without_casts(&argument.node)) {
            ((None, None), Expression::StringLiteral(_) | Expression::Constant(_)) => (whole, None),
            ((None, None), _) => {
                return Err("is a pointer, so the pragma must list it in input or in output, with an entry of its own".into());
            }
            (sizes, _) => sizes,
        };
        let ([input, output], usage) = (
            [input, output].map(|it| it.unwrap_or("0".into())),
            if only_writes { "only_writes" } else { "may_read" },
        );
        self.arguments
            .push(format!("(const volatile void *){value}, {input}, {output}, {unit}, __covey_{usage}"));
        self.checks += &format!("__covey_expect_unit({place}, {unit}); ");
        self.passed.push(format!("__covey_a[{place}]"));
        Ok(())
    }

    /// Returns the result as an argument. For a function that returns a pointer, also returns what gets the new memory.
    fn result(
        &mut self,
        target: &'a Node<Expression>,
        call: &Node<CallExpression>,
        returned: &Type,
        guarded: &mut impl Guarded<'a>,
    ) -> Result<(String, Option<String>), String> {
        if self.file().types.holds_pointers(returned, 1) {
            return Err("the result holds pointers, which mean nothing outside the task: use indices".into());
        }
        let (known_as, made) = (names_in(&target.node), self.file().source.text(call.span));
        if returned.layers.is_empty() {
            // The pragma may list it, though its size is known.
            self.take(("", &known_as), true, Some(""))?;
            self.code += &format!(
                "__auto_type __covey_r = &({}); _Static_assert(__builtin_types_compatible_p(__typeof__(*__covey_r), __typeof__({made})), \
                 \"the result of a marked call must be assigned to a variable of its own type\"); ",
                guarded.object(target)
            );
            return Ok((
                "__covey_r, 0, sizeof *__covey_r, sizeof *__covey_r, __covey_overwrites".into(),
                None,
            ));
        }
        let bytes = self.take(("", &known_as), true, None).map_err(|why| format!("the result {why}"))?;
        let bytes =
            bytes.ok_or("the result is a pointer, so the pragma must list it in output, with its size")?;
        let scalar = format!("{}({made})", "*".repeat(returned.layers.len()));
        self.check_elements("", &scalar, &[&format!("*({made})")]);
        self.code += &format!("void *__covey_r = __covey_allocate({bytes}); ");
        Ok((
            format!("__covey_r, 0, {bytes}, sizeof *({made}), __covey_overwrites"),
            Some(guarded.value(target)),
        ))
    }
}
