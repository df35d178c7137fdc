// What the server sends. The modules of src/views make it.

export type Group = "attention" | "changing" | "fine";
export type Prospect = "DoesNotFit" | "Stays" | "Shrinks" | "Moves";
export type Notice = { title: string; detail: string };
export type Name = { group: string; kind: string; namespace: string; name: string };
export type Count = { ready: number | null; desired: number | null };
export type Capacity = { used: number; total: number };
export type Page<T> = { items: T[]; number: number; size: number; total: number };
export type Policy = { kind: string; namespace?: string; name: string };
export type Cell = Count & { state: string; message: string; cause?: string };
export type Row = Name & Count & { state: string; note: string; cells: Record<string, Cell> };

export interface Pulse {
  hub: string;
  namespace: string | null;
  revision: number;
  vitals: { lost: { since: string; why: string } | null; stopped: string | null };
}

export interface Fleet {
  notices: Notice[];
  clusters: Member[] | null;
  counts: Partial<Record<Group, number>>;
  empty: boolean;
  outages: number;
  replicas: Count;
  problems: Row[];
  others: Page<Policy & { message: string; state: string | null }>;
  tenants: Tenant[];
}

export interface Member {
  name: string;
  ready: boolean;
  leaving: boolean;
  why: string;
  since: string | null;
  syncMode: string;
  kubernetesVersion: string;
  provider: string;
  region: string;
  labels: Record<string, string>;
  nodes: number;
  readyNodes: number;
  taints: string[];
  workloads: number;
  capacity: Record<string, Capacity>;
}

export interface Tenant extends Count {
  namespace: string;
  name: string;
  state: string;
  why: string;
  version: string;
  endpoint: string;
  dataStore: string;
  joinedAs: string | null;
}

export interface Grid {
  notices: Notice[];
  empty: boolean;
  counts: Partial<Record<Group, number>>;
  namespaces: string[];
  kinds: string[];
  clusters: string[];
  columns: { name: string; down: boolean }[];
  rows: Page<Row>;
}

export interface Workload {
  notices: Notice[];
  row: Row;
  apiVersion: string;
  template: Template | null;
  policy: Policy | null;
  claim: string | null;
  terms: [string, string][];
  placed: Record<string, { why: string; blocked: string | null; overrides: number }>;
  leftOut: [why: string, clusters: string[]][];
  warnings: string[];
  findings: Finding[];
  overrides: Diff[];
  dependencies: { kind: string; name: string; row: Row | null }[];
  neededBy: Page<Row>;
  rollout: {
    policy: string;
    release: string | null;
    arguments: string | null;
    message: string | null;
    stages: Stage[];
  } | null;
  events: Happening[] | null;
}

export interface Finding {
  cluster: string;
  causes: { reason: string; summary: string; detail?: string; pods?: string[]; time?: string }[];
  unread?: string;
}

export interface Template {
  created: string | null;
  images: string[];
  labels: Record<string, string>;
  annotations: Record<string, string>;
}

export interface Diff {
  policy: Policy;
  index?: number;
  clusters: string[];
  fields: { path: string; before: string | null; after: string | null }[];
}

export type Stage = { name: string; state?: string; waitsFor?: string; clusters?: { name: string; state?: string }[] };
export type Happening = { warning: boolean; reason: string; message: string; count: number; time: string | null };

export interface Releases {
  notices: Notice[];
  empty: boolean;
  rows: Page<Release>;
}

export interface Release {
  namespace: string;
  name: string;
  arguments: string;
  state: string;
  message: string;
  stages: Stage[];
  objects: Row[];
  total: number;
  revisions: { number: number; time: string; outcome: string; events: string[] }[];
}

export interface WhatIf {
  notices: Notice[];
  clusters: { name: string; ready: boolean; workloads: number }[];
  answer: Loss | null;
}

export interface Loss {
  automatic: boolean | null;
  forbidden: boolean;
  taints: string[];
  counts: Partial<Record<Prospect, number>>;
  outages: number;
  followers: number;
  receivers: Receiver[];
  rows: Page<Fate>;
}

export interface Receiver {
  name: string;
  down: boolean;
  objects: number;
  replicas: number;
  capacity: Record<string, Capacity>;
  added: Record<string, number>;
}

export interface Fate extends Name {
  prospect: Prospect;
  replicas: number | null;
  elsewhere: number;
  outage: boolean;
  afterSeconds: number;
  to: { name: string; replicas?: number }[];
  why: string;
}

export interface Services {
  notices: Notice[];
  enabled: boolean;
  empty: boolean;
  zones: { name: string; region: string; enabled: boolean; down: boolean }[];
  rows: Page<{ mesh: string; tag: string; state: string; endpoints: Record<string, number>; clients: number }>;
}
