#!/bin/sh
# Runs git, unless git would have to write one of the project's frozen files. Git would notice that only
# halfway, and would leave a checkout, stash or rebase half done. This script enforces nothing.
#
# Every shell that can be /bin/sh has `-ef`, and guard.rs replaces the words in capitals.
# shellcheck disable=SC3013,SC2043

# The real git is the next one on PATH.
git='' rest=${PATH##*"${0%/*}":}:/usr/local/bin:/usr/bin:/bin:
until [ -f "$git" ] && [ -x "$git" ] && ! [ "$git" -ef "$0" ]; do
  [ -n "$rest" ] || { echo 'git: not found' >&2 && exit 127; }
  git=${rest%%:*}/git rest=${rest#*:}
done

# Runs a git command that lists paths, limited to the frozen ones.
frozen() {
  "$git" -c core.quotePath=false "$@" -- FROZEN_PATHSPECS 2>/dev/null
}

commit() {
  [ "$1" != - ] || set -- '@{-1}'
  case $1 in -*) return 1 ;; esac
  "$git" rev-parse --quiet --verify "$1^{commit}" 2>/dev/null
}

empty_tree() {
  "$git" hash-object -t tree /dev/null
}

# Prints the frozen files that `git checkout`, `switch` or `reset` would write.
moving() {
  from=$(commit HEAD || empty_tree) to='' previous=''
  for word; do
    case $previous,$word in
      --,* | *,-p | *,--patch) return ;;
      -[bBcC],* | -[qf][bBcC],*) ;;
      --orphan,*) [ "$verb" != switch ] || to=$(empty_tree) ;;
      *,-f | *,--force | *,--discard-changes | *,--hard) from= ;;
      *,-?*) ;;
      *) to=$(commit "$word" || "$git" for-each-ref --count=1 --format='%(objectname)' "refs/remotes/*/$word") ;;
    esac
    previous=$word
  done
  frozen diff --name-only ${from:+"$from"} "${to:-HEAD}"
}

# Prints the frozen files that `git merge` or `rebase` would write.
joining() {
  how=$1 others='' is_forced=''
  shift
  for word; do
    case $word in
      --abort | --continue | --skip | --quit) return ;;
      --autostash) frozen diff --name-only HEAD ;;
      -i | -f | -x | --interactive | --force-rebase | --exec* | --onto* | --autosquash) is_forced=1 ;;
      *) others="$others $(commit "$word")" ;;
    esac
  done
  case $others in *[!\ ]*) ;; *) others=$(commit '@{upstream}') ;; esac
  for other in $others; do
    commit HEAD >/dev/null || { frozen diff --name-only "$(empty_tree)" "$other" && continue; }
    [ -z "$is_forced" ] && "$git" merge-base --is-ancestor "$other" HEAD && continue
    [ -z "$(frozen diff --name-only HEAD "$other")" ] || frozen diff --name-only "HEAD...$other"
    [ "$how" != rebase ] || frozen log --format= --name-only "$other..HEAD"
  done
}

# Fetches what `git pull` would, and prints the frozen files that it would then write.
pulling() {
  rebase=$("$git" config "branch.$("$git" branch --show-current).rebase" || "$git" config pull.rebase)
  for word; do
    shift
    case $word in
      # The fetch would do more than the pull is meant to.
      --dry-run | --depth* | --deepen* | --shallow-* | -[sX] | --strategy*) return ;;
      -r | --rebase) rebase=true ;;
      --rebase=*) rebase=${word#*=} ;;
      --no-rebase) rebase= ;;
      -*) ;;
      *) set -- "$@" "$word" ;;
    esac
  done
  case $rebase in '' | false | no) how=merge ;; *) how=rebase ;; esac
  "$git" fetch --quiet --no-tags "$@" >/dev/null 2>&1 </dev/null && joining "$how" FETCH_HEAD
}

# Prints the frozen files that `git stash` would write. A line that starts with + can be left out of it.
stashing() {
  case $1 in
    pop | apply)
      for word in 'stash@{0}' "$@"; do
        case $word in [0-9]*) stash="stash@{$word}" ;; stash*) stash=$word ;; esac
      done
      frozen diff --name-only "$stash^" "$stash"
      frozen diff --name-only "$(empty_tree)" "$stash^3"
      ;;
    '' | push | -*)
      # A stash holds all that is staged, so it could not be popped.
      frozen diff --cached --name-only | grep . && return
      # A stash of chosen paths or hunks is left alone.
      previous=
      for word; do
        case $previous,$word in
          -m,* | -[kqu]*m,* | --message,* | ,push) ;;
          *,-- | *,-p | *,--patch | *,--staged | *,[!-]*) return ;;
        esac
        previous=$word
      done
      {
        frozen diff --name-only HEAD
        for word; do
          case $word in -u* | -[kq]u* | --include-untracked) frozen ls-files --full-name -o --exclude-standard ;; esac
        done
      } | sed 's/^/+/'
      ;;
    save) frozen diff --name-only HEAD ;;
  esac
}

# Prints the frozen files that differ among the commits that `git bisect` may check out.
bisecting() {
  case $1 in reset | log | terms | view | visualize | help) return ;; esac
  for word in "$@" $("$git" for-each-ref --format='%(objectname)' refs/bisect); do
    [ "$word" != -- ] || return
    other=$(commit "$word") && frozen log --format= --name-only "HEAD...$other"
  done
}

# Prints the work trees that `git worktree prune` would forget only because they are not shown here. The
# entries of the workspace's own repository are read-only instead.
unseen_worktrees() {
  for entry in "$("$git" rev-parse --git-common-dir 2>/dev/null)"/worktrees/*; do
    dot_git=$(cat "$entry/gitdir" 2>/dev/null) || continue
    case $dot_git in "$work_tree"/* | /workspace/* | [!/]*) continue ;; esac
    [ -e "$dot_git" ] || [ -e "$entry/locked" ] || ! [ -w "$entry" ] || echo "${dot_git%/.git}"
  done
}

# Prints the frozen files that the patches of `git apply` or `am` change.
patching() {
  for word in "$@" "$stdin_copy"; do
    case $word in --cached | --check | --stat | --numstat) return ;; esac
    [ ! -f "$word" ] || "$git" -C "$top" apply --numstat FROZEN_INCLUDES <"$word" 2>/dev/null | cut -f 3
  done
}

work_tree=WORK_TREE

# Prints the frozen files that git would write if it ran with these arguments.
would_write() {
  while [ "$1" != "$verb" ]; do
    case $1 in
      -C) cd "$2" 2>/dev/null || return ;;
      --git-dir* | --work-tree*) return ;;
    esac
    shift
  done
  shift
  top=$("$git" rev-parse --show-toplevel 2>/dev/null)
  if ! [ "$top" -ef "$work_tree" ]; then
    [ "$verb,$1" != worktree,prune ] || unseen_worktrees
    return
  fi
  case $verb in
    checkout | switch) moving "$@" ;;
    reset) case " $* " in *' --hard '* | *' --merge '* | *' --keep '*) moving "$@" ;; esac ;;
    merge | rebase) joining "$verb" "$@" ;;
    pull) pulling "$@" ;;
    cherry-pick | revert)
      for word; do
        case $word in -*) ;; *) frozen log --no-walk --format= --name-only "$word" ;; esac
      done
      ;;
    stash) stashing "$@" ;;
    bisect) bisecting "$@" ;;
    apply | am) patching "$@" ;;
  esac
}

placeholders() {
  for path in PLACEHOLDERS; do echo "$path"; done
}

refuse() {
  echo "toolgate: git did not run, because it would replace these files, which are read-only here:" >&2
  echo "$1" | sed 's/^/  /' >&2
  echo "The user can run this command outside, or pass --unfreeze with the top folder of those files." >&2
  exit 1
}

# Prints the names in a folder, each after a slash.
entries() {
  (cd "$1" && find . ! -name . -prune | cut -c 2-)
}

# Git clones only into an empty folder, and the workspace holds placeholders. So this clones into a subfolder
# in place of the last argument, and then moves the clone up.
clone_beside_placeholders() {
  aside=$(mktemp -d "$work_tree/.toolgate-XXXXXXXX") || exit
  trap 'rm -rf "$aside"' EXIT
  count=$#
  for word; do
    shift
    count=$((count - 1))
    [ "$count" = 0 ] || set -- "$@" "$word"
  done
  "$git" "$@" "$aside" || exit
  files=$(entries "$aside" | grep -xF "$(placeholders)" | cut -c 2-)
  [ -z "$files" ] || refuse "$files"
  find "$aside" -mindepth 1 -maxdepth 1 -exec mv {} "$work_tree" ';'
  exit
}

verb='' previous='' reads_stdin='' ignored='' stdin_copy='' files=''
for word; do
  case $verb,$previous,$word in
    ,-[Cc],* | ,*,-*) ;;
    ,*) verb=$word reads_stdin=1 ;;
    clean,*,--) ignored= && break ;;
    clean,*,--*) ;;
    clean,*,-*X*) ignored='!' ;;
    clean,*,-*x*) ignored=/ ;;
    *,--abort | *,--continue | *,--skip | *,--quit | *,--resolved | *,--show-current-patch* | *,-h | *,--help) reads_stdin= ;;
    *,-*) ;;
    *) reads_stdin= ;;
  esac
  previous=$word
done

case $verb in
  clean)
    # A placeholder cannot be removed, and `-x` and `-X` would try.
    while IFS= read -r path; do
      [ -z "$ignored" ] || [ -z "$path" ] || set -- "$@" -e "${ignored#/}$path"
    done <<END
$(placeholders)
END
    ;;
  clone)
    if [ "$1" = clone ] && [ "$word" -ef "$work_tree" ] && ! entries "$word" | grep -qvxF "$(placeholders)"; then
      clone_beside_placeholders "$@"
    fi
    ;;
  apply | am)
    if [ -n "$reads_stdin" ] && ! [ -t 0 ] && stdin_copy=$(mktemp); then
      cat >"$stdin_copy"
      exec <"$stdin_copy"
    fi
    files=$(would_write "$@" </dev/null | sort -u)
    rm -f "$stdin_copy"
    ;;
  checkout | switch | reset | merge | rebase | pull | cherry-pick | revert | stash | bisect)
    files=$(would_write "$@" </dev/null | sort -u)
    ;;
  worktree)
    unseen=$(would_write "$@" </dev/null)
    if [ -n "$unseen" ]; then
      echo "toolgate: git did not run, because it would forget these work trees, which are not shown here:" >&2
      echo "$unseen" | sed 's/^/  /' >&2
      exit 1
    fi
    ;;
esac

case $files in
  '') ;;
  +*)
    set -- "$@" -- :/
    while IFS= read -r file; do
      echo "toolgate: ${file#+} is read-only here, so it stays as it is" >&2
      set -- "$@" ":(top,exclude,literal)${file#+}"
    done <<END
$files
END
    # Git would succeed with nothing to stash, and a later `git stash pop` would take the user's own stash.
    newest=$(commit refs/stash)
    "$git" "$@" || exit
    [ "$(commit refs/stash)" = "$newest" ] || exit 0
    echo "toolgate: nothing was stashed, because only read-only files have changed" >&2
    exit 1
    ;;
  *) refuse "$files" ;;
esac
exec "$git" "$@"
