//! Choosing the files to rewrite, and grouping them. A group never leaves its partition or its spec.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;

use crate::engine::{Engine, FileFilter};
use crate::error::{Error, Result, err};
use crate::format::manifest::{Content, Detail, Entry};
use crate::format::metadata::MAIN;
use crate::format::partition::Partition;
use crate::table::{FileTask, Table};

/// One plan takes about this many files, and the next plan takes the rest.
const MAX_FILES: usize = 200_000;
/// A file above this size is not rewritten just to grow by less than a third.
const SETTLED_BYTES: u64 = 8 << 20;

pub type PartitionKey = (i32, Partition);

/// The defaults are those of Spark's `rewrite_data_files`.
#[derive(Debug, Clone)]
pub struct Options {
    pub branch: String,
    pub condition: Option<String>,
    pub target_bytes: Option<u64>,
    pub min_bytes: Option<u64>,
    pub max_bytes: Option<u64>,
    pub min_input_files: usize,
    pub max_group_bytes: u64,
    pub delete_file_threshold: usize,
    pub delete_ratio_threshold: f64,
    pub rewrite_all: bool,
    /// Rewrite only what lowers the count of files or deletes, at a cost in line with the gain.
    pub thrifty: bool,
    pub max_commits: usize,
    pub may_splice: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            branch: MAIN.to_owned(),
            condition: None,
            target_bytes: None,
            min_bytes: None,
            max_bytes: None,
            min_input_files: 5,
            max_group_bytes: 100 << 30,
            delete_file_threshold: usize::MAX,
            delete_ratio_threshold: 0.3,
            rewrite_all: false,
            thrifty: false,
            max_commits: 1,
            may_splice: true,
        }
    }
}

impl Options {
    /// For maintenance that nobody has tuned: any two small files, and any file with deletes.
    pub fn routine() -> Self {
        Self {
            max_bytes: Some(u64::MAX),
            delete_file_threshold: 1,
            thrifty: true,
            max_commits: usize::MAX,
            ..Self::default()
        }
    }
}

#[derive(Debug)]
pub struct Group {
    pub key: PartitionKey,
    pub tasks: Vec<FileTask>,
}

pub fn size_of(tasks: &[FileTask]) -> u64 {
    tasks.iter().map(|task| task.entry.file.size_bytes).sum()
}

#[derive(Debug, Default)]
pub struct Plan {
    pub groups: Vec<Group>,
    pub target_bytes: u64,
    /// The planning snapshot's sequence number.
    pub sequence: i64,
    /// Delete files that apply to no data file.
    pub dangling: usize,
    /// Files that would be taken, but cannot be rewritten faithfully, each with the cause.
    pub left_alone: Vec<(String, Error)>,
    pub capped: bool,
}

/// What a later plan of the same run leaves out.
#[derive(Debug, Default)]
pub struct Scope {
    pub only_partitions: Option<HashSet<PartitionKey>>,
    pub except_files: HashSet<String>,
}

struct Rules<'a> {
    options: &'a Options,
    target_bytes: u64,
    min_bytes: u64,
    max_bytes: u64,
}

impl<'a> Rules<'a> {
    fn new(table: &Table, options: &'a Options) -> Result<Self> {
        let target_bytes = options.target_bytes.map_or_else(|| table.metadata.target_file_bytes(), Ok)?;
        let min_bytes = options.min_bytes.unwrap_or((target_bytes as f64 * 0.75) as u64);
        let max_bytes = options.max_bytes.unwrap_or((target_bytes as f64 * 1.8).ceil() as u64);
        if min_bytes >= target_bytes || target_bytes >= max_bytes {
            return Err(err!(
                BadValue,
                "the target file size ({target_bytes}) must lie above min-file-size-bytes ({min_bytes}) \
                 and below max-file-size-bytes ({max_bytes})"
            ));
        }
        Ok(Self { options, target_bytes, min_bytes, max_bytes })
    }

    fn has_many_deletes(&self, task: &FileTask) -> bool {
        let of_this_file = |delete: &&Arc<Entry>| {
            delete.file.content() == Content::PositionDeletes && delete.file.referenced_data_file.is_some()
        };
        let deleted: u64 = task.deletes.iter().filter(of_this_file).map(|delete| delete.file.records).sum();
        task.deletes.len() >= self.options.delete_file_threshold
            || (deleted > 0 && deleted as f64 >= task.entry.file.records as f64 * self.options.delete_ratio_threshold)
    }

    fn takes(&self, task: &FileTask) -> bool {
        self.options.rewrite_all
            || !(self.min_bytes..=self.max_bytes).contains(&task.entry.file.size_bytes)
            || self.has_many_deletes(task)
    }

    fn is_worth_it(&self, group: &[FileTask]) -> bool {
        let (files, bytes) = (group.len(), size_of(group));
        let by_size = match self.options.thrifty {
            true => bytes.div_ceil(self.target_bytes).max(1) < files as u64,
            false => {
                bytes > self.max_bytes
                    || (files > 1 && (files >= self.options.min_input_files || bytes > self.target_bytes))
            }
        };
        by_size || self.options.rewrite_all || group.iter().any(|task| self.has_many_deletes(task))
    }

    /// The groups of one partition. Files stay in the order in which they were added.
    fn groups(&self, mut tasks: Vec<FileTask>) -> Vec<Vec<FileTask>> {
        if self.options.thrifty {
            let clean = tasks.iter().filter(|task| task.deletes.is_empty());
            let mut sizes: Vec<u64> = clean.map(|task| task.entry.file.size_bytes).collect();
            sizes.sort_unstable();
            let (mut bytes, mut settled_from) = (size_of(&tasks), u64::MAX);
            while let Some(size) = sizes.pop_if(|size| *size > SETTLED_BYTES && bytes - *size < *size / 3) {
                (bytes, settled_from) = (bytes - size, size);
            }
            tasks.retain(|task| !task.deletes.is_empty() || task.entry.file.size_bytes < settled_from);
        }
        tasks.sort_by_key(|task| task.entry.sequence());
        let (mut groups, mut bytes) = (Vec::<Vec<FileTask>>::new(), 0);
        for task in tasks {
            bytes += task.entry.file.size_bytes;
            match groups.last_mut().filter(|_| bytes <= self.options.max_group_bytes) {
                Some(group) => group.push(task),
                None => {
                    bytes = task.entry.file.size_bytes;
                    groups.push(vec![task]);
                }
            }
        }
        groups.retain(|group| self.is_worth_it(group));
        groups
    }
}

fn check_rewritable(table: &Table, task: &FileTask) -> Result<()> {
    task.entry.file.check_readable()?;
    task.deletes.iter().try_for_each(|delete| delete.file.check_readable())?;
    table.metadata.spec(task.entry.spec_id)?.typed_fields().map(drop)
}

pub async fn plan(engine: &Engine, table: &Table, options: &Options, scope: &Scope) -> Result<Plan> {
    let (metadata, rules) = (&table.metadata, Rules::new(table, options)?);
    let filter = options.condition.as_ref().map(|text| FileFilter::parse(engine, metadata, text)).transpose()?;
    let mut plan = Plan { target_bytes: rules.target_bytes, ..Default::default() };
    let Some(head) = metadata.head(&options.branch) else { return Ok(plan) };
    plan.sequence = head.sequence();

    let (deletes, mut data) = table.split_deletes(table.manifests(head).await?).await?;
    // A manifest list has the newest first.
    data.reverse();
    let mut read = table.entries(data, if filter.is_some() { Detail::Metrics } else { Detail::Files });
    let mut partitions: BTreeMap<PartitionKey, Vec<FileTask>> = BTreeMap::new();
    let (mut used, mut taken) = (HashSet::new(), 0);
    while let Some((_, mut entries)) = read.try_next().await? {
        used.extend(entries.iter().flat_map(|entry| deletes.for_file(entry)).map(|delete| Arc::as_ptr(&delete).addr()));
        filter.as_ref().map(|filter| filter.retain(metadata, &mut entries)).transpose()?;
        for entry in entries.into_iter().filter(|entry| !scope.except_files.contains(&entry.file.path)) {
            let key = (entry.spec_id, entry.file.partition.clone());
            let task = FileTask::new(entry, &deletes);
            if rules.takes(&task) && scope.only_partitions.as_ref().is_none_or(|only| only.contains(&key)) {
                partitions.entry(key).or_default().push(task);
                taken += 1;
            }
        }
        if taken > MAX_FILES {
            partitions.retain(|_, tasks| rules.is_worth_it(tasks));
            taken = partitions.values().map(Vec::len).sum();
            if taken > MAX_FILES / 2 {
                plan.capped = true;
                break;
            }
        }
    }
    plan.dangling = if plan.capped { 0 } else { deletes.all().len() - used.len() };

    for (key, mut tasks) in partitions {
        // A file that is listed twice gives its rows twice, and a swap could not keep that apart.
        let mut paths = HashSet::new();
        let twice: HashSet<String> =
            tasks.iter().map(|task| &task.entry.file.path).filter(|path| !paths.insert(*path)).cloned().collect();
        let check = |task: &FileTask| match twice.contains(&task.entry.file.path) {
            true => Err(err!(Unsupported, "the table lists {} twice", task.entry.file.path)),
            false => check_rewritable(table, task),
        };
        if tasks.iter().any(|task| check(task).is_err()) {
            let wanted = rules.groups(tasks.clone()).into_iter().flatten();
            plan.left_alone.extend(wanted.filter_map(|task| Some((task.entry.file.path.clone(), check(&task).err()?))));
            tasks.retain(|task| check(task).is_ok());
        }
        plan.groups.extend(rules.groups(tasks).into_iter().map(|tasks| Group { key: key.clone(), tasks }));
    }
    Ok(plan)
}
