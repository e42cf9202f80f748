//! The index through which SQL Server would read one table, and how much of it a seek leaves out.

use std::iter::once;

use super::relation::Stored;
use super::scope::{Bound, BoundKind, Conjunct, SortKey, Source};
use crate::catalog::partitions::Partitions;
use crate::catalog::{Index, Table};

/// What a query wants of one table.
pub struct Demand<'a> {
    pub source: &'a Source,
    pub stored: &'a Stored,
    pub partitions: &'a Partitions,
    /// Those whose other operand has its value by the time the table is read.
    pub bounds: Vec<(&'a Conjunct, &'a Bound)>,
    pub order: &'a [SortKey],
    /// The SQL of every column that the statement uses.
    pub uses: &'a [String],
    /// The query ends after a number of rows.
    pub is_limited: bool,
    /// The server expects that to be few.
    pub expects_few: bool,
}

#[derive(Default)]
pub struct Seek<'a> {
    /// Those that decide which rows are read. All others are tested row by row.
    pub conjuncts: Vec<&'a Conjunct>,
    /// A condition for the one partition that holds a given value.
    pub partition: Option<String>,
    /// It finds at most one row.
    pub is_lookup: bool,
    /// Its rows come in the order that the query wants.
    pub is_ordered: bool,
    /// The order in which it reads.
    pub order: Vec<SortKey>,
    equalities: usize,
    has_range: bool,
}

impl Seek<'_> {
    pub fn conditions(&self) -> impl Iterator<Item = &str> {
        let conjuncts = self.conjuncts.iter().map(|conjunct| conjunct.sql.as_str());
        conjuncts.chain(self.partition.as_deref())
    }

    pub fn uses(&self, conjunct: &Conjunct) -> bool {
        self.conjuncts
            .iter()
            .any(|own| std::ptr::eq(*own, conjunct))
    }
}

/// Column ids, each with whether it descends. An index that is not unique ends in the clustered key.
fn full_key(table: &Table, index: &Index) -> Vec<(i32, bool)> {
    let clustered = table.index(1).filter(|_| !index.is_unique());
    let hidden = clustered.into_iter().flat_map(|clustered| &clustered.keys);
    let hidden = hidden.filter(|(id, _)| index.keys.iter().all(|(own, _)| own != id));
    index.keys.iter().chain(hidden).copied().collect()
}

impl<'a> Demand<'a> {
    pub fn best_seek(&self) -> Seek<'a> {
        let table = &self.stored.table;
        match self.stored.forced_index {
            _ if self.stored.sampled.is_some() => return self.scan(),
            Some(id) => {
                return table
                    .index(id)
                    .map_or_else(|| self.scan(), |index| self.seek(index));
            }
            None => {}
        }
        let others = table
            .indexes
            .iter()
            .filter(|index| index.id != 1 && index.not_null.is_none());
        let others = others.filter_map(|index| {
            let seek = self.seek(index);
            // Each row of an index that lacks a column costs a look-up, so a scan is soon cheaper.
            (seek.is_lookup || (self.expects_few && seek.is_ordered) || self.is_covered_by(index))
                .then_some(seek)
        });
        let base = table
            .index(1)
            .map_or_else(|| self.scan(), |index| self.seek(index));
        // The last of equals wins.
        let best = others.chain(once(base)).max_by_key(|seek| {
            (
                seek.is_lookup,
                self.is_limited && seek.is_ordered,
                seek.equalities,
                seek.has_range,
                seek.is_ordered,
            )
        });
        best.expect("the table itself is a candidate")
    }

    fn scan(&self) -> Seek<'a> {
        let mut seek = Seek {
            is_ordered: self.order.is_empty(),
            ..Seek::default()
        };
        if self.stored.sampled.is_none() {
            self.eliminate_partitions(self.stored.table.base_index(), &mut seek);
        }
        seek
    }

    fn column(&self, id: i32) -> String {
        format!("{}.c{id}", self.source.alias)
    }

    fn bound(&self, column: &str, kind: BoundKind) -> Option<(&'a Conjunct, &'a Bound)> {
        let mut bounds = self.bounds.iter().copied();
        bounds.find(|(_, bound)| bound.column == column && bound.kind == kind)
    }

    fn is_covered_by(&self, index: &Index) -> bool {
        let table = &self.stored.table;
        let is_clustering = |id| table.index(1).is_some_and(|clustered| clustered.uses(id));
        table.columns.iter().all(|column| {
            index.uses(column.id)
                || is_clustering(column.id)
                || !self.uses.contains(&self.column(column.id))
        })
    }

    /// Equalities on a prefix of the key, and then one range.
    fn seek(&self, index: &Index) -> Seek<'a> {
        let (key, mut seek) = (full_key(&self.stored.table, index), Seek::default());
        for &(id, _) in &key {
            let find = |kind| {
                self.bound(&self.column(id), kind)
                    .map(|(conjunct, _)| conjunct)
            };
            if let Some(equality) = find(BoundKind::Equal) {
                seek.conjuncts.push(equality);
                seek.equalities += 1;
                continue;
            }
            seek.conjuncts.extend(
                [BoundKind::Among, BoundKind::Lower, BoundKind::Upper]
                    .into_iter()
                    .filter_map(find),
            );
            seek.has_range = seek.conjuncts.len() > seek.equalities;
            break;
        }
        seek.is_lookup = index.is_unique() && seek.equalities == key.len();
        let divider = self.eliminate_partitions(index.id, &mut seek);
        self.follow_order(index, &key, divider, &mut seek);
        seek
    }

    /// Gives the partitioning column, unless the seek stays in one partition.
    fn eliminate_partitions(&self, index: i32, seek: &mut Seek<'a>) -> Option<i32> {
        let by = self.stored.table.partitioning_of(index)?;
        let (function, column) = (
            &self.partitions.functions[by.function],
            self.column(by.column),
        );
        let number = function.number_in_sql(&column);
        let on_number = self
            .bounds
            .iter()
            .filter(|(_, bound)| bound.column == number);
        seek.conjuncts
            .extend(on_number.map(|(conjunct, _)| conjunct));
        match self.bound(&column, BoundKind::Equal) {
            Some((conjunct, _)) if seek.uses(conjunct) => None,
            Some((_, bound)) => {
                let value = bound.operand.as_deref().unwrap_or("NULL");
                seek.partition = Some(format!("({number} = {})", function.number_in_sql(value)));
                None
            }
            None => self
                .bound(&number, BoundKind::Equal)
                .is_none()
                .then_some(by.column),
        }
    }

    /// An index can be read forwards or backwards. One that spans partitions is in the order of
    /// `divider` first.
    fn follow_order(
        &self,
        index: &Index,
        key: &[(i32, bool)],
        divider: Option<i32>,
        seek: &mut Seek,
    ) {
        let table = &self.stored.table;
        let sort_key = |id, descends| {
            let ty = table.columns[table.position_of_id(id).expect("a column of the table")].ty;
            SortKey {
                sql: self.column(id) + &ty.sqlite_collation(),
                ty,
                descends,
            }
        };
        let is_fixed = |id| self.bound(&self.column(id), BoundKind::Equal).is_some();
        let fixed: Vec<_> = table
            .columns
            .iter()
            .filter(|column| is_fixed(column.id))
            .map(|column| sort_key(column.id, false).sql)
            .collect();
        let wanted: Vec<_> = self
            .order
            .iter()
            .filter(|key| !fixed.contains(&key.sql))
            .collect();
        let free: Vec<_> = key.iter().filter(|&&(id, _)| !is_fixed(id)).collect();
        let is_backwards = wanted
            .first()
            .zip(free.first())
            .is_some_and(|(wanted, (_, descends))| wanted.descends != *descends);
        seek.order = free
            .iter()
            .map(|&&(id, descends)| sort_key(id, descends != is_backwards))
            .collect();
        let follows = wanted
            .iter()
            .zip(&seek.order)
            .all(|(wanted, own)| wanted.sql == own.sql && wanted.descends == own.descends);
        let is_whole =
            divider.is_none_or(|divider| free.first().is_some_and(|(id, _)| *id == divider));
        seek.is_ordered = wanted.is_empty()
            || seek.is_lookup
            || (follows && is_whole && (wanted.len() <= free.len() || index.is_unique()));
    }
}
