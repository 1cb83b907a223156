//! All files of a program, with their functions and variables.

use std::collections::BTreeMap;

use lang_c::{
    ast::*,
    span::{Node, Span},
};

use crate::{
    Refusal, instrument,
    names::Names,
    pragma::{self, Entry},
    purity,
    source::{Source, as_bytes},
    types::{Type, Types, has_storage, name_of},
};

/// A file's functions and variables have their first declaration's place.
pub(crate) struct Symbol<'a> {
    pub kind: Type,
    pub declarator: &'a Declarator,
    pub system_header: Option<&'a str>,
    is_static: bool,
    pub body: Option<(&'a FunctionDefinition, Names<'a>)>,
    pub initializer: Option<&'a Node<Initializer>>,
}

pub(crate) struct File<'a> {
    pub source: &'a Source,
    pub types: Types,
    pub pragmas: &'a [Vec<Entry>],
    pub symbols: BTreeMap<&'a str, Symbol<'a>>,
}

/// A file's place in the program, and a name in it.
pub(crate) type SymbolId<'a> = (usize, &'a str);

pub(crate) struct Program<'a>(pub Vec<File<'a>>);

pub(crate) struct Translation {
    /// Preprocessed C.
    pub files: Vec<Vec<u8>>,
    /// The content of the runtime's `sites.h`.
    pub sites: Vec<u8>,
}

/// Takes files that were marked and then preprocessed.
pub(crate) fn translate(files: &[Vec<u8>]) -> Result<Translation, Refusal> {
    let parse = |bytes: &Vec<u8>| {
        // Headers and macros have pragmas too.
        let source = Source::new(pragma::mark(bytes));
        let spans = pragma::find(&source)?;
        let (source, pragmas) = pragma::read(&source, &spans, &Types::of(&source.parse(&spans)?))?;
        let tree = source.parse(&[]).map_err(|refusal| Refusal { why: MISPLACED.into(), ..refusal })?;
        Ok((source, pragmas, tree))
    };
    let parsed = files.iter().map(parse).collect::<Result<Vec<_>, Refusal>>()?;
    let program =
        Program(parsed.iter().map(|(source, pragmas, tree)| File::new(source, pragmas, tree)).collect());
    let (in_tasks, mut translation) =
        (purity::check(&program)?, Translation { files: Vec::new(), sites: Vec::new() });
    let mut places = BTreeMap::new();
    for (index, file) in program.0.iter().enumerate() {
        let (edits, sites) = instrument::instrument(&program, index, &in_tasks, &mut places)?;
        let mut text = include_str!("../runtime/prelude.h").to_owned();
        text += &edits.apply(file.source, Span::span(0, file.source.bytes().len()));
        for (number, site) in sites.into_iter().enumerate() {
            let function = format!("__covey_site_{index}_{number}");
            text += &format!("\nvoid {function}(void **__covey_a) {{ {} }}\n", site.in_task);
            translation.sites.extend(as_bytes(&format!("SITE(\"{}\", {function})\n", site.name)));
        }
        translation.files.push(as_bytes(&text));
    }
    Ok(translation)
}

pub(crate) const MISPLACED: &str =
    "a pragma must stand in a function, right before `f(...);` or `x = f(...);`. Declare x above the pragma";

impl<'a> File<'a> {
    fn new(source: &'a Source, pragmas: &'a [Vec<Entry>], tree: &'a TranslationUnit) -> Self {
        let mut file = Self { source, types: Types::of(tree), pragmas, symbols: BTreeMap::new() };
        for item in &tree.0 {
            match &item.node {
                ExternalDeclaration::Declaration(Node {
                    node: Declaration { specifiers, declarators },
                    ..
                }) if !has_storage(specifiers, StorageClassSpecifier::Typedef) => {
                    for InitDeclarator { declarator, initializer } in declarators.iter().map(|it| &it.node) {
                        if let Some(symbol) = file.declare(specifiers, &declarator.node) {
                            symbol.initializer = symbol.initializer.or(initializer.as_ref());
                        }
                    }
                }
                ExternalDeclaration::FunctionDefinition(Node { node: function, span }) => {
                    let names = Names::of_function(function, &file.types);
                    let header = source
                        .system_header(name_of(&function.declarator.node).map_or(span, |it| &it.span).start);
                    if let Some(symbol) = file
                        .declare(&function.specifiers, &function.declarator.node)
                        .filter(|_| header.is_none())
                    {
                        (symbol.declarator, symbol.body, symbol.system_header) =
                            (&function.declarator.node, Some((function, names)), None);
                    }
                }
                _ => {}
            }
        }
        file
    }

    fn declare(
        &mut self,
        specifiers: &[Node<DeclarationSpecifier>],
        declarator: &'a Declarator,
    ) -> Option<&mut Symbol<'a>> {
        let name = name_of(declarator)?;
        Some(self.symbols.entry(&name.node.name).or_insert_with(|| Symbol {
            kind: self.types.declared(specifiers, Some(declarator)),
            declarator,
            system_header: self.source.system_header(name.span.start),
            is_static: has_storage(specifiers, StorageClassSpecifier::Static),
            body: None,
            initializer: None,
        }))
    }
}

impl<'a> Program<'a> {
    /// What a name at the top of a file stands for. That is its definition, if one of the files has it.
    pub fn find(&self, file: usize, name: &str) -> Option<(SymbolId<'a>, &Symbol<'a>)> {
        let in_file = |file: usize| {
            self.0[file].symbols.get_key_value(name).map(|(name, symbol)| ((file, *name), symbol))
        };
        let is_defined = |symbol: &Symbol| symbol.body.is_some() || symbol.initializer.is_some();
        let own = in_file(file);
        let elsewhere = || {
            (0..self.0.len()).filter_map(in_file).find(|(_, symbol)| !symbol.is_static && is_defined(symbol))
        };
        own.filter(|(_, symbol)| symbol.is_static || is_defined(symbol)).or_else(elsewhere).or(own)
    }
}
