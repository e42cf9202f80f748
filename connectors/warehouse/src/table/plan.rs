//! Decides which column each field goes to, and what must be created or renamed for that.
//!
//! Invariant: a source column keeps its target column for as long as it has its id, whatever either
//! is called. A column that the connector no longer publishes reaches no new target.

use rowtide_core::warehouse::{
    Apply, Destination, Field, RowSchema, TargetFingerprint, WrittenColumn,
};
use rowtide_core::{Error, KnownColumn, NameList, Result};

use super::own_columns::{self, Own};
use super::refusals::{check_entry, check_obstacles, lost_column};
use crate::column::Description;
use crate::names;
use crate::server::Dialect;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The topic's next events, which may still have a column that is no longer published.
    Events,
    /// Rows as the topic has them last.
    LastValues,
    /// The same, for a table that must not be altered. What it lacks is left out.
    Comparison,
}

pub struct Inputs<'a> {
    pub dialect: &'a dyn Dialect,
    pub table: &'a Destination,
    pub schema: &'a RowSchema,
    pub previous: Option<&'a TargetFingerprint>,
    pub purpose: Purpose,
    pub may_add_back: bool,
}

#[derive(Default)]
pub struct Plan {
    /// Old and new names. They take effect together, so two columns may swap names.
    pub renames: Vec<(String, String)>,
    /// The fields that are written, each with its place in `written`.
    pub fields: Vec<(usize, usize)>,
    /// The places in `fields` whose columns must be created.
    pub new_fields: Vec<usize>,
    /// The loader's own columns, under the names that the table has for them.
    pub own: Vec<(Own, Field)>,
    /// The places in `own` of those that must be created.
    pub new_own: Vec<usize>,
    pub written: Vec<WrittenColumn>,
    pub warnings: Vec<String>,
}

struct Planner<'a> {
    inputs: &'a Inputs<'a>,
    /// The table's columns, as they will be named.
    names: Vec<String>,
    exists: bool,
    plan: Plan,
}

pub fn plan(inputs: &Inputs, description: Option<&Description>) -> Result<Plan> {
    let table = inputs.table;
    check_entry(inputs.dialect, table, inputs.schema)?;
    match description {
        Some(description) => check_obstacles(table, description)?,
        None if table.columns.is_empty() => {}
        None => {
            return Err(Error::permanent(
                "it does not exist, and an entry with `columns` never creates its target. Check \
                 the name, or create the table",
            ));
        }
    }
    let columns = description.iter().flat_map(|found| &found.columns);
    let mut planner = Planner {
        names: columns.map(|column| column.name.clone()).collect(),
        exists: description.is_some(),
        plan: Plan::default(),
        inputs,
    };
    planner.recall();
    planner.rename();
    planner.plan.own = own_columns::of(table);
    match table.columns.is_empty() {
        true => planner.match_by_name()?,
        false => planner.match_as_configured()?,
    }
    planner.find_own()?;
    Ok(planner.plan)
}

impl Planner<'_> {
    /// The table's spelling of a name, which may differ in letter case.
    fn find(&self, name: &str) -> Option<&String> {
        let exact = self.names.iter().find(|known| *known == name);
        exact.or_else(|| {
            self.names
                .iter()
                .find(|known| equal_ignoring_case(known, name))
        })
    }

    fn written_to(&self, target: &str) -> Option<usize> {
        self.plan.written.iter().position(|w| w.target == target)
    }

    /// Starts from the columns that have been written, each with the id that its source has now.
    fn recall(&mut self) {
        let Inputs {
            table, previous, ..
        } = *self.inputs;
        let Some(previous) = previous.filter(|_| self.exists) else {
            return;
        };
        let source = &table.source_columns;
        let own = own_columns::of(table);
        for mut written in previous.columns.iter().cloned() {
            written.target = self
                .find(&written.target)
                .cloned()
                .unwrap_or(written.target);
            if source.are_known()
                && (previous.source_id != source.object_id || written.id.is_none())
            {
                written.id = source.by_name(&written.source).map(|known| known.id);
            }
            let is_own = |(_, own): &(Own, Field)| equal_ignoring_case(&own.name, &written.target);
            if !own.iter().any(is_own) {
                self.plan.written.push(written);
            }
        }
    }

    /// Renames the loader's columns after their sources. A user's own keeps its name.
    fn rename(&mut self) {
        let Inputs { dialect, table, .. } = *self.inputs;
        if self.inputs.purpose == Purpose::Comparison {
            return;
        }
        let source = |written: &WrittenColumn| table.source_columns.by_id(written.id?);
        let mut moves = Vec::new();
        for (place, written) in self.plan.written.iter_mut().enumerate() {
            let renamed = source(written).filter(|c| c.is_published() && c.name != written.source);
            let Some(KnownColumn { name, .. }) = renamed else {
                continue;
            };
            written.source.clone_from(name);
            let is_movable = table.columns.is_empty() && self.names.contains(&written.target);
            if written.made_as.is_some() && is_movable {
                moves.push((place, names::of_column(dialect, name, table.snake_case)));
            }
        }
        // The column of a dropped source makes way for the one that has taken its name.
        for (place, written) in self.plan.written.iter().enumerate() {
            let is_wanted = |(_, new): &(usize, String)| dialect.names_clash(new, &written.target);
            if written.made_as.is_some() && source(written).is_none() && moves.iter().any(is_wanted)
            {
                moves.push((place, written.target.clone()));
            }
        }
        let old = |place: usize| &self.plan.written[place].target;
        self.names
            .retain(|name| moves.iter().all(|(place, _)| old(*place) != name));
        for (place, wanted) in moves {
            let written = &mut self.plan.written[place];
            let is_taken = |name: &str| self.names.iter().any(|n| dialect.names_clash(n, name));
            let new = names::distinct(dialect, wanted, &written.source, is_taken);
            self.names.push(new.clone());
            let old = std::mem::replace(&mut written.target, new.clone());
            if old != new {
                self.plan.renames.push((old, new));
            }
        }
    }

    /// Each field's index, its source column if that is known, and whether it is published now.
    fn sources<'s>(inputs: &Inputs<'s>) -> Vec<(usize, Option<&'s KnownColumn>, bool)> {
        let source = &inputs.table.source_columns;
        let identified = source.identify(inputs.schema).into_iter().enumerate();
        let sources = identified.map(|(i, known)| {
            let is_published = known.map_or(!source.are_known(), KnownColumn::is_published);
            (i, known, is_published || inputs.schema.key.contains(&i))
        });
        sources.collect()
    }

    /// The column that this source was written to, or that a dropped one of its name was.
    fn recalled(&self, name: &str, known: Option<&KnownColumn>) -> Option<usize> {
        let (written, source) = (&self.plan.written, &self.inputs.table.source_columns);
        let by_id = known.and_then(|known| written.iter().position(|w| w.id == Some(known.id)));
        let is_free = |w: &WrittenColumn| w.id.and_then(|id| source.by_id(id)).is_none();
        by_id.or_else(|| written.iter().position(|w| w.source == name && is_free(w)))
    }

    fn bind(&mut self, index: usize, place: usize, known: Option<&KnownColumn>) {
        let written = &mut self.plan.written[place];
        written.id = known.map(|known| known.id).or(written.id);
        self.plan.fields.push((index, place));
    }

    /// Notes a column that is written from now on, in the place of `replaced` if there is one.
    fn record(&mut self, source: &str, target: String, replaced: Option<usize>) -> usize {
        let place = replaced.unwrap_or(self.plan.written.len());
        let written = WrittenColumn {
            source: source.to_owned(),
            target,
            ..WrittenColumn::default()
        };
        match self.plan.written.get_mut(place) {
            Some(old) if old.target == written.target => old.source = written.source,
            Some(old) => *old = written,
            None => self.plan.written.push(written),
        }
        place
    }

    fn match_by_name(&mut self) -> Result<()> {
        let Inputs {
            schema, purpose, ..
        } = *self.inputs;
        let sources = Self::sources(self.inputs);
        let name_of = |i: usize, known: Option<&KnownColumn>| {
            known
                .map_or(&schema.fields[i].name, |known| &known.name)
                .clone()
        };
        let all = Vec::from_iter(sources.iter().map(|(i, known, _)| name_of(*i, *known)));
        let all: NameList = all.iter().map(String::as_str).collect();
        for (i, known, is_published) in sources {
            let name = name_of(i, known);
            let recalled = self.recalled(&name, known);
            let present = recalled.filter(|&p| self.names.contains(&self.plan.written[p].target));
            match (present, is_published) {
                (Some(place), true) => self.bind(i, place, known),
                (Some(place), false) if purpose == Purpose::Events => self.bind(i, place, known),
                (_, false) => {}
                (None, true) => {
                    let is_unambiguous = all.similar(&name).len() == 1;
                    self.match_new(i, &name, known, recalled, is_unambiguous)?;
                }
            }
        }
        Ok(())
    }

    /// Finds or plans the column of a field that has none yet.
    fn match_new(
        &mut self,
        index: usize,
        name: &str,
        known: Option<&KnownColumn>,
        lost: Option<usize>,
        is_unambiguous: bool,
    ) -> Result<()> {
        let inputs @ &Inputs { dialect, table, .. } = self.inputs;
        let wanted = names::of_column(dialect, name, table.snake_case);
        self.check_clash(name, &wanted)?;
        let is_key = inputs.schema.key.contains(&index) && table.apply != Apply::Staging;
        let existing = [&*wanted, name].into_iter().find_map(|name| {
            let found = self
                .find(name)
                .filter(|found| is_unambiguous || *found == name)?;
            self.written_to(found).is_none().then(|| found.clone())
        });
        let target = match (existing.clone(), lost) {
            (_, Some(place)) if !inputs.may_add_back => {
                return Err(lost_column(&self.plan.written[place].target));
            }
            (Some(existing), _) => existing,
            (None, _) if is_key && self.exists => return Err(lacks_key(&wanted)),
            (None, _) if inputs.purpose == Purpose::Comparison => return Ok(()),
            (None, _) => {
                let is_taken = |new: &str| self.names.iter().any(|n| dialect.names_clash(n, new));
                let new = names::distinct(dialect, wanted, name, is_taken);
                self.names.push(new.clone());
                self.plan.new_fields.push(self.plan.fields.len());
                new
            }
        };
        if existing.is_some() && inputs.previous.is_some() {
            self.plan.warnings.push(format!(
                "the source's new column {name} is written to the table's column of that name"
            ));
        }
        let place = self.record(name, target, lost);
        self.bind(index, place, known);
        Ok(())
    }

    fn match_as_configured(&mut self) -> Result<()> {
        let Inputs { table, schema, .. } = *self.inputs;
        let sources = Self::sources(self.inputs);
        let known_columns = &table.source_columns.columns;
        let present: NameList = known_columns.iter().map(|known| &*known.name).collect();
        let fields: NameList = schema.fields.iter().map(|field| &*field.name).collect();
        let is_unchanged = self
            .inputs
            .previous
            .is_some_and(|p| p.mapping == table.columns);
        for (typed, typed_target) in &table.columns {
            let existing: NameList = self.names.iter().map(String::as_str).collect();
            let target = existing.find(typed_target)?.map(|i| self.names[i].clone());
            let target = target.ok_or_else(|| not_alterable(typed_target))?;
            self.check_clash(typed, &target)?;
            let recalled = self.written_to(&target);
            // The config may still have a name that the column has lost, or that another has taken.
            let mut known = recalled
                .filter(|_| is_unchanged)
                .and_then(|place| table.source_columns.by_id(self.plan.written[place].id?));
            known = known.or(present.find(typed)?.map(|i| &known_columns[i]));
            known = known.or(table.source_columns.by_name(typed));
            let source = match known {
                Some(_) => sources.iter().find(|(_, other, _)| *other == known),
                None => fields.find(typed)?.map(|i| &sources[i]),
            };
            let is_published = match table.source_columns.are_known() {
                true => known.is_some_and(KnownColumn::is_published),
                false => source.is_some(),
            };
            if !is_published && !is_unchanged {
                return Err(Error::permanent(format!(
                    "`columns` names {typed}, which is not a published column of {}. Check the name",
                    table.source
                )));
            }
            if let Some(&(i, _, true)) = source {
                let name = known.map_or(&schema.fields[i].name, |known| &known.name);
                let place = match recalled.filter(|_| is_unchanged) {
                    Some(place) => place,
                    None => self.record(name, target, recalled),
                };
                self.bind(i, place, known);
            }
        }
        self.plan.fields.sort_unstable();
        let is_bound = |i: &&usize| self.plan.fields.iter().any(|(index, _)| index == *i);
        match schema.key.iter().find(|i| !is_bound(i)) {
            Some(&i) if table.apply != Apply::Staging => Err(Error::permanent(format!(
                "`columns` lacks key column {}. Add it",
                schema.fields[i].name
            ))),
            _ => Ok(()),
        }
    }

    fn check_clash(&self, source: &str, target: &str) -> Result<()> {
        let mut own = self.plan.own.iter();
        match own.find(|(_, field)| equal_ignoring_case(&field.name, target)) {
            Some((own, _)) => Err(Error::permanent(format!(
                "the source has a column {source}, and the loader needs that name for its own. {}",
                own_columns::fix_for_clash(*own)
            ))),
            None => Ok(()),
        }
    }

    fn find_own(&mut self) -> Result<()> {
        let inputs = self.inputs;
        for place in 0..self.plan.own.len() {
            let (own, Field { name, .. }) = &self.plan.own[place];
            match self.find(name).cloned() {
                Some(existing) => self.plan.own[place].1.name = existing,
                None if !inputs.table.columns.is_empty() => {
                    let key = match (own, inputs.table.apply) {
                        (Own::Flag, Apply::Dimension) => "active_column",
                        (Own::UpdatedAt, _) => "updated_at_column",
                        _ => return Err(not_alterable(name)),
                    };
                    return Err(Error::permanent(format!(
                        "it lacks column {name}, and an entry with `columns` never alters its \
                         target. Set {key} to the column's name, or to \"\" if it has none"
                    )));
                }
                None if self.exists && inputs.previous.is_some() && !inputs.may_add_back => {
                    return Err(lost_column(name));
                }
                None => {
                    inputs.dialect.check_name(name)?;
                    self.plan.new_own.push(place);
                }
            }
        }
        Ok(())
    }
}

fn lacks_key(name: &str) -> Error {
    Error::permanent(format!(
        "it lacks key column {name}. If it has another name there, set `columns`"
    ))
}

fn not_alterable(name: &str) -> Error {
    Error::permanent(format!(
        "it lacks column {name}, and an entry with `columns` never alters its target. Check the \
         name, or add the column"
    ))
}

fn equal_ignoring_case(a: &str, b: &str) -> bool {
    a.chars()
        .flat_map(char::to_lowercase)
        .eq(b.chars().flat_map(char::to_lowercase))
}
