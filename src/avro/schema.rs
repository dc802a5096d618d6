//! Reads an Avro schema for what moving its records takes: how their bytes are laid out, and its fingerprint.
//!
//! It accepts what Java's Avro accepts in a file's header. So any name will do, and defaults and logical types,
//! which change no byte of a record, are hardly looked at. The `apache-avro` crate is stricter in all three.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use apache_avro::rabin::Rabin;
use md5::Digest;
use regex::{Captures, Regex};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::layout::{Layout, Type, TypeId};

/// How deep types may nest. An optional record takes two levels.
const MAX_DEPTH: usize = 256;
/// A namespace is copied into every name within it.
const MAX_NAME_BYTES: usize = 1024;
/// They have these places in every layout.
const PRIMITIVES: [(&str, Type); 8] = [
    ("null", Type::Fixed(0)),
    ("boolean", Type::Fixed(1)),
    ("int", Type::Int),
    ("long", Type::Long),
    ("float", Type::Fixed(4)),
    ("double", Type::Fixed(8)),
    ("bytes", Type::Bytes),
    ("string", Type::Bytes),
];

#[derive(Debug, thiserror::Error)]
pub(crate) enum SchemaError {
    #[error("it is not JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("`{0}` is missing or has the wrong kind of value")]
    Attribute(&'static str),
    #[error("`{0:.100}` is not a type, or is defined only later")]
    Undefined(String),
    #[error("`{0:.100}` is there twice")]
    Repeated(String),
    #[error("a union holds another union")]
    NestedUnion,
    #[error("it nests more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("a type's full name is longer than {MAX_NAME_BYTES} bytes")]
    LongName,
}

type Result<T, E = SchemaError> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct Schema {
    /// Plain JSON, for a file's header.
    pub(crate) json: String,
    pub(crate) layout: Layout,
    /// The CRC-64-AVRO of its Parsing Canonical Form, in little-endian hex.
    pub(crate) fingerprint: String,
}

impl Schema {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let text = without_comments(text);
        // Java ignores whatever follows the first value.
        let json = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(&text))?;
        let types = PRIMITIVES.into_iter().map(|(name, kind)| (name.to_owned(), kind)).collect();
        let mut parser = Parser { types, names: HashMap::new(), depth: 0, canonical: Rabin::default() };
        let root = parser.read(json, "")?;
        let layout = Layout { types: parser.types.into_iter().map(|(_, kind)| kind).collect(), root };
        let fingerprint = parser.canonical.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self { json: json.get().to_owned(), layout, fingerprint })
    }
}

/// One level of a JSON object. Reading level by level lets the depth be limited here, and leaves defaults unread.
struct Object<'j>(HashMap<String, &'j RawValue>);

impl<'j> Object<'j> {
    fn parse(json: &'j RawValue, within: &'static str) -> Result<Self> {
        serde_json::from_str(json.get()).map(Self).map_err(|_| SchemaError::Attribute(within))
    }

    fn get<T: Deserialize<'j>>(&self, key: &'static str) -> Result<T> {
        let value = self.0.get(key).and_then(|json| serde_json::from_str(json.get()).ok());
        value.ok_or(SchemaError::Attribute(key))
    }

    /// Fails if an attribute that means nothing here would stop a reader.
    fn check<T: Deserialize<'j>>(&self, key: &'static str, is_valid: fn(T) -> bool) -> Result<()> {
        let is_valid = !self.0.contains_key(key) || is_valid(self.get(key)?);
        is_valid.then_some(()).ok_or(SchemaError::Attribute(key))
    }
}

struct Parser {
    /// Each with the name that tells it apart in a union.
    types: Vec<(String, Type)>,
    /// The named types, by their full names.
    names: HashMap<String, TypeId>,
    /// How many types enclose the one that is being read.
    depth: usize,
    /// The canonical form so far. It is only hashed, since full names can make it far longer than the schema.
    canonical: Rabin,
}

impl Parser {
    /// Reads a type that lies within another.
    fn member(&mut self, json: &RawValue, space: &str) -> Result<TypeId> {
        self.depth += 1;
        if self.depth == MAX_DEPTH {
            return Err(SchemaError::TooDeep);
        }
        self.read(json, space).inspect(|_| self.depth -= 1)
    }

    fn read(&mut self, json: &RawValue, space: &str) -> Result<TypeId> {
        if json.get().starts_with('"') {
            let name: String = serde_json::from_str(json.get())?;
            let found = self.find(&name, space).or_else(|_| self.find(&name, ""));
            return found.inspect(|id| self.note_reference(*id));
        }
        if json.get().starts_with('[') {
            return self.union(serde_json::from_str(json.get())?, space);
        }
        let object = Object::parse(json, "type")?;
        let kind: String = object.get("type")?;
        let laid_out = match kind.as_str() {
            "record" | "error" | "enum" | "fixed" => return self.named(&kind, &object, space),
            "array" => Type::Array(self.collection(&kind, &object, space)?),
            "map" => Type::Map(self.collection(&kind, &object, space)?),
            name => return self.find(name, space).inspect(|id| self.note_reference(*id)),
        };
        Ok(self.add(kind, laid_out))
    }

    /// Reads the type of an array's or a map's members.
    fn collection(&mut self, kind: &str, object: &Object<'_>, space: &str) -> Result<TypeId> {
        let key = if kind == "map" { "values" } else { "items" };
        self.canonical.update(format!(r#"{{"type":"{kind}","{key}":"#));
        self.member(object.get(key)?, space).inspect(|_| self.canonical.update("}"))
    }

    fn union(&mut self, members: Vec<&RawValue>, space: &str) -> Result<TypeId> {
        self.canonical.update("[");
        let members = members.into_iter().enumerate().map(|(index, member)| {
            self.canonical.update(comma_before(index));
            self.member(member, space)
        });
        let members = members.collect::<Result<Vec<_>, _>>()?;
        self.canonical.update("]");
        if members.iter().any(|member| matches!(self.types[*member].1, Type::Union(_))) {
            return Err(SchemaError::NestedUnion);
        }
        check_distinct(members.iter().map(|member| &self.types[*member].0))?;
        Ok(self.add(String::new(), Type::Union(members)))
    }

    fn named(&mut self, kind: &str, object: &Object<'_>, space: &str) -> Result<TypeId> {
        object.check("aliases", |_: Vec<String>| true)?;
        let space = object.get("namespace").unwrap_or_else(|_| space.to_owned());
        let name = full_name(&object.get::<String>("name")?, &space);
        if name.len() > MAX_NAME_BYTES {
            return Err(SchemaError::LongName);
        }
        if self.find(&name, "").is_ok() {
            return Err(SchemaError::Repeated(name));
        }
        // A record's fields may name it.
        let id = self.add(name.clone(), Type::Fixed(0));
        self.names.insert(name.clone(), id);
        self.canonical.update(format!(r#"{{"name":"{name}","type":"#));
        self.types[id].1 = match kind {
            "fixed" => {
                let size: i32 = object.get("size")?;
                self.canonical.update(format!(r#""fixed","size":{size}}}"#));
                Type::Fixed(size.try_into().map_err(|_| SchemaError::Attribute("size"))?)
            }
            "enum" => {
                let symbols: Vec<String> = object.get("symbols")?;
                check_distinct(symbols.iter())?;
                if object.get::<String>("default").is_ok_and(|default| !symbols.contains(&default)) {
                    return Err(SchemaError::Attribute("default"));
                }
                let quoted: Vec<_> = symbols.iter().map(|symbol| format!(r#""{symbol}""#)).collect();
                self.canonical.update(format!(r#""enum","symbols":[{}]}}"#, quoted.join(",")));
                Type::Enum(symbols.len())
            }
            _ => self.record(object.get("fields")?, name.rsplit_once('.').map_or("", |(space, _)| space))?,
        };
        Ok(id)
    }

    fn record(&mut self, fields: Vec<&RawValue>, space: &str) -> Result<Type> {
        let (mut names, mut types) = (Vec::<String>::new(), Vec::new());
        self.canonical.update(r#""record","fields":["#);
        for (index, field) in fields.into_iter().enumerate() {
            let field = Object::parse(field, "fields")?;
            field.check("aliases", |_: Vec<String>| true)?;
            field.check("order", |order: String| {
                ["ascending", "descending", "ignore"].contains(&order.to_lowercase().as_str())
            })?;
            names.push(field.get("name")?);
            self.canonical.update(format!(r#"{}{{"name":"{}","type":"#, comma_before(index), names[index]));
            let id = self.member(field.get("type")?, space)?;
            self.canonical.update("}");
            // A reader turns such a default into a number even if it validates nothing.
            let is_no_number = |default: String| {
                default.trim().trim_end_matches(['f', 'F', 'd', 'D']).parse::<f64>().is_err()
            };
            if matches!(self.types[id].0.as_str(), "float" | "double")
                && field.get("default").is_ok_and(is_no_number)
            {
                return Err(SchemaError::Attribute("default"));
            }
            types.push(id);
        }
        check_distinct(names.iter())?;
        self.canonical.update("]}");
        Ok(Type::Record(types))
    }

    fn note_reference(&mut self, id: TypeId) {
        self.canonical.update(format!(r#""{}""#, self.types[id].0));
    }

    fn find(&self, name: &str, space: &str) -> Result<TypeId> {
        let primitive = PRIMITIVES.iter().position(|(known, _)| *known == name);
        let found = primitive.or_else(|| self.names.get(&full_name(name, space)).copied());
        found.ok_or_else(|| SchemaError::Undefined(name.to_owned()))
    }

    fn add(&mut self, name: String, kind: Type) -> TypeId {
        self.types.push((name, kind));
        self.types.len() - 1
    }
}

fn comma_before(index: usize) -> &'static str {
    if index == 0 { "" } else { "," }
}

fn full_name(name: &str, space: &str) -> String {
    match name.rsplit_once('.').unwrap_or((space, name)) {
        ("", name) => name.to_owned(),
        (space, name) => format!("{space}.{name}"),
    }
}

fn check_distinct<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = HashSet::new();
    names.find(|name| !seen.insert(*name)).map_or(Ok(()), |name| Err(SchemaError::Repeated(name.clone())))
}

/// Java allows `//` and `/* */` in a schema, and other readers do not.
fn without_comments(text: &str) -> String {
    static STRING_OR_COMMENT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)"(?:[^"\\]|\\.)*"?|//[^\n]*\n?|/\*.*?(?:\*/|\z)"#).expect("the pattern is valid")
    });
    let blank = |found: &Captures<'_>| if found[0].starts_with('"') { &found[0] } else { " " }.to_owned();
    STRING_OR_COMMENT.replace_all(text, blank).into_owned()
}
