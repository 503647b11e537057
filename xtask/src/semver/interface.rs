//! What a crate promises its users, read from rustdoc's JSON. Hidden items are not in that.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// The version of rustdoc's JSON that this was written for. It comes with the pinned toolchain.
const FORMAT: u64 = 57;

/// Traits that stable code cannot name.
const UNSTABLE: [&str; 3] = ["Freeze", "StructuralPartialEq", "UnsafeUnpin"];

/// Parts of a signature that read well without their labels.
const PLAIN: [&str; 4] = ["args", "primitive", "resolved_path", "type"];

/// Each thing that users may rely on, and the terms that their code must meet for it: a signature, say,
/// or the variants that a match must cover. Dropping a term breaks nobody, and adding one may.
pub type Promises = BTreeMap<String, BTreeSet<String>>;

/// The JSON of each crate, by name.
pub type Crates = BTreeMap<String, Value>;

#[derive(Clone, Copy)]
struct Item<'a> {
    /// The JSON of its crate, in which its ids have meaning.
    docs: &'a Value,
    json: &'a Value,
}

fn array(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl<'a> Item<'a> {
    fn get(docs: &'a Value, id: &Value) -> Option<Self> {
        docs["index"].get(id.to_string()).map(|json| Self { docs, json })
    }

    fn all(self, ids: &'a Value) -> impl Iterator<Item = Self> + Clone {
        array(ids).iter().filter_map(move |id| Self::get(self.docs, id))
    }

    fn name(self) -> &'a str {
        self.json["name"].as_str().unwrap_or_default()
    }

    /// What kind of item it is, and the details of that kind.
    fn kind(self) -> (&'a str, &'a Value) {
        let entry = self.json["inner"].as_object().and_then(|it| it.iter().next());
        entry.map_or(("", &Value::Null), |(kind, details)| (kind, details))
    }

    fn is_exhaustive(self) -> bool {
        !array(&self.json["attrs"]).iter().any(|it| it == "non_exhaustive")
    }
}

struct Lister<'a> {
    crates: &'a Crates,
    exports: Vec<(String, Item<'a>)>,
    promises: Promises,
}

/// An item with several paths goes by one that the `earlier` interface had, so that a new one changes nothing.
pub fn list(crates: &Crates, library: &str, earlier: &Promises) -> Result<Promises> {
    let docs = &crates[library];
    let format = &docs["format_version"];
    ensure!(
        *format == FORMAT,
        "rustdoc wrote version {format} of its JSON, and this reads {FORMAT}"
    );
    let mut lister = Lister { crates, exports: Vec::new(), promises: Promises::new() };
    lister.export(library.into(), Item::get(docs, &docs["root"]).context("there is no root")?)?;
    lister.exports.sort_by_key(|(path, _)| !earlier.contains_key(path));
    for (path, item) in lister.exports.clone() {
        lister.item(&path, item)?;
    }
    Ok(lister.promises)
}

impl<'a> Lister<'a> {
    /// The item that an id of one crate stands for, in whichever of our crates defines it.
    fn follow(&self, docs: &'a Value, id: &Value) -> Option<Item<'a>> {
        let named = &docs["paths"][id.to_string()];
        let home = self.crates.get(named["path"][0].as_str()?)?;
        let is_it = |it: &Value| it["path"] == named["path"] && it["kind"] == named["kind"];
        let (id, _) = home["paths"].as_object()?.iter().find(|(_, it)| is_it(it))?;
        Some(Item { docs: home, json: home["index"].get(id)? })
    }

    /// Finds every path by which users can name an item.
    fn export(&mut self, path: String, item: Item<'a>) -> Result<()> {
        self.exports.push((path.clone(), item));
        let ("module", module) = item.kind() else { return Ok(()) };
        for member in item.all(&module["items"]) {
            let ("use", import) = member.kind() else {
                self.export(format!("{path}::{}", member.name()), member)?;
                continue;
            };
            ensure!(
                import["is_glob"] == false,
                "`{path}` re-exports a glob, which is not followed"
            );
            let path = format!("{path}::{}", import["name"].as_str().unwrap_or_default());
            match self.follow(item.docs, &import["id"]) {
                Some(target) => self.export(path, target)?,
                None => self.promise(path, [self.type_name(item.docs, &import["id"])]),
            }
        }
        Ok(())
    }

    fn promise(&mut self, promise: String, terms: impl IntoIterator<Item = String>) {
        self.promises.entry(promise).or_default().extend(terms);
    }

    /// A name that does not change when the type's definition moves.
    fn type_name(&self, docs: &'a Value, id: &Value) -> String {
        let target = self.follow(docs, id);
        let is_it = |it: &&(_, Item)| target.is_some_and(|to| std::ptr::eq(to.json, it.1.json));
        let path = Vec::from_iter(
            array(&docs["paths"][id.to_string()]["path"]).iter().filter_map(Value::as_str),
        );
        match (self.exports.iter().find(is_it), &path[..]) {
            (Some((exported, _)), _) => exported.clone(),
            (None, [home, .., name]) if self.crates.contains_key(*home) => {
                format!("private {name}")
            }
            (None, _) => path.join("::"),
        }
    }

    /// Writes any part of a signature with names in place of ids.
    fn show(&self, docs: &'a Value, part: &Value) -> String {
        let join = |parts: Vec<String>| parts.join(", ");
        match part {
            Value::Object(it) if it.contains_key("id") => {
                // Users see through an alias, whether or not they can name it.
                let alias = self.follow(docs, &it["id"]).filter(|it| it.kind().0 == "type_alias");
                match alias {
                    Some(alias) => self.expand(alias, docs, &it["args"]),
                    None => self.type_name(docs, &it["id"]) + &self.show(docs, &it["args"]),
                }
            }
            Value::Object(fields) => {
                let field = |(key, value): (&String, _)| match self.show(docs, value) {
                    shown if shown.is_empty() => None,
                    shown if key == "angle_bracketed" => Some(format!("<{shown}>")),
                    shown if PLAIN.contains(&key.as_str()) => Some(shown),
                    shown => Some(format!("{key}({shown})")),
                };
                join(fields.iter().filter_map(field).collect())
            }
            Value::Array(parts) => {
                join(parts.iter().map(|it| format!("[{}]", self.show(docs, it))).collect())
            }
            Value::Null | Value::Bool(false) => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }

    /// The type that `alias` stands for, where `docs` gives it these `arguments`.
    fn expand(&self, alias: Item<'a>, docs: &'a Value, arguments: &Value) -> String {
        let (_, definition) = alias.kind();
        let given = array(&arguments["angle_bracketed"]["args"]);
        let parameters = array(&definition["generics"]["params"]);
        let mut shown = self.show(alias.docs, &definition["type"]);
        // An argument may have the name of a parameter, so those are marked first.
        shown = shown.replace("generic(", "parameter(");
        for (position, parameter) in parameters.iter().enumerate() {
            let argument = match given.get(position) {
                Some(argument) => self.show(docs, argument),
                None => self.show(alias.docs, &parameter["kind"]["type"]["default"]),
            };
            let name = parameter["name"].as_str().unwrap_or_default();
            shown = shown.replace(&format!("parameter({name})"), &argument);
        }
        shown
    }

    fn item(&mut self, path: &str, item: Item<'a>) -> Result<()> {
        let (kind, details) = item.kind();
        let show = |part: &Value| self.show(item.docs, part);
        let mut terms = Vec::from_iter(details.get("generics").map(show));
        terms.push(kind.into());
        match kind {
            "function" => {
                let signature = &details["sig"];
                let header = &details["header"];
                let inputs = array(&signature["inputs"]).iter().map(|it| show(&it[1]));
                terms.push(format!(
                    "{:?} -> {}",
                    Vec::from_iter(inputs),
                    show(&signature["output"])
                ));
                terms.push(format!("async: {}", header["is_async"]));
                terms.extend((header["is_unsafe"] == true).then(|| "unsafe".into()));
                if header["is_const"] == true {
                    self.promise(format!("{path} is const"), []);
                }
            }
            "constant" | "assoc_const" | "assoc_type" | "static" | "type_alias" => {
                terms.push(show(&details["type"]));
            }
            "struct_field" => terms.push(show(details)),
            "struct" | "variant" => self.fields(path, item, &details["kind"])?,
            "enum" => {
                let variants = item.all(&details["variants"]);
                if item.is_exhaustive() && details["has_stripped_variants"] == false {
                    let names = variants.clone().map(|it| it.name().into());
                    self.promise(format!("{path} can be matched in full"), names);
                }
                self.members(path, variants)?;
            }
            "trait" => {
                terms.push(show(&details["bounds"]));
                let members = item.all(&details["items"]);
                let has_default = |it: &Value| it["has_body"] == true || !it["value"].is_null();
                let required = members.clone().filter(|it| !has_default(it.kind().1));
                let safety = format!("unsafe: {}", details["is_unsafe"]);
                let names = required.map(|it| it.name().into()).chain([safety]);
                self.promise(format!("{path} can be implemented"), names);
                if details["is_dyn_compatible"] == true {
                    self.promise(format!("{path} can be an object"), []);
                }
                self.members(path, members)?;
            }
            "module" => {}
            other => bail!("`{path}` is a {other}, which this check does not know"),
        }
        self.promise(path.into(), terms);
        let mut blocks = item.all(&details["impls"]).chain(item.all(&details["implementations"]));
        blocks.try_for_each(|block| self.implementation(path, block))
    }

    fn members(&mut self, path: &str, mut members: impl Iterator<Item = Item<'a>>) -> Result<()> {
        members.try_for_each(|it| self.item(&format!("{path}::{}", it.name()), it))
    }

    /// `layout` is a word if there are no fields, a list if they are numbered, and an object if named.
    fn fields(&mut self, path: &str, item: Item<'a>, layout: &'a Value) -> Result<()> {
        let (style, list) = match layout.as_object().and_then(|it| it.iter().next()) {
            Some((style, list)) => (style.as_str(), list),
            None => ("unit", &Value::Null),
        };
        let ids = list.get("fields").unwrap_or(list);
        let all_public = list["has_stripped_fields"] != true && !array(ids).contains(&Value::Null);
        if item.is_exhaustive() && all_public {
            let names = item.all(ids).map(|it| it.name().into()).chain([format!("({style})")]);
            self.promise(format!("{path} can be written in full"), names);
        }
        self.members(path, item.all(ids))
    }

    fn implementation(&mut self, path: &str, block: Item<'a>) -> Result<()> {
        let details = block.kind().1;
        let members = block.all(&details["items"]);
        let named = &details["trait"];
        let show = |part: &Value| self.show(block.docs, part);
        if named.is_null() {
            let bounds = show(&details["generics"]) + &show(&details["for"]);
            for member in members.clone() {
                self.promise(format!("{path}::{}", member.name()), [bounds.clone()]);
            }
            return self.members(path, members);
        }
        let name = self.type_name(block.docs, &named["id"]);
        let name = name.rsplit("::").next().unwrap_or_default();
        if details["is_negative"] == true
            || !details["blanket_impl"].is_null()
            || UNSTABLE.contains(&name)
        {
            return Ok(());
        }
        let subject = &details["for"];
        let arguments = show(&named["args"]);
        let subject = match subject.get("resolved_path") {
            Some(it) if self.type_name(block.docs, &it["id"]) == path => path.into(),
            _ => show(subject),
        };
        let types = members.filter(|it| it.kind().0 == "assoc_type").map(|it| show(it.kind().1));
        let terms =
            Vec::from_iter(types.chain([show(&details["generics"]), show(&details["for"])]));
        self.promise(format!("{subject} implements {name}{arguments}"), terms);
        Ok(())
    }
}
