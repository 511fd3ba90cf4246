#!/bin/sh
# Runs git, unless git would have to write one of the project's frozen files. Git would notice that only
# halfway, and would leave a checkout, stash or rebase half done. This script enforces nothing.

git=$(PATH=${PATH##*"${0%/*}":} && command -v git) || exit 127

# Runs a git command that lists paths, limited to the frozen ones.
frozen() {
  "$git" -c core.quotePath=false "$@" -- FROZEN_PATHSPECS 2>/dev/null
}

commit() {
  [ "$1" != - ] || set -- '@{-1}'
  case $1 in -*) return 1 ;; esac
  "$git" rev-parse --quiet --verify "$1^{commit}" 2>/dev/null
}

# Prints the frozen files that `git checkout`, `switch` or `reset` would write.
moving() {
  from=HEAD to=
  for word; do
    case $word in
      -- | -p | --patch) return ;;
      -f | --force | --discard-changes | --hard) from= ;;
      -*?) ;;
      *) to=$(commit "$word" || "$git" for-each-ref --count=1 --format='%(objectname)' "refs/remotes/*/$word") ;;
    esac
  done
  frozen diff --name-only ${from:+"$from"} "${to:-HEAD}"
}

# Prints the frozen files that `git merge`, `rebase` or `pull` would write.
joining() {
  verb=$1 others=
  shift
  for word; do
    case $word in
      --abort | --continue | --skip | --quit) return ;;
      --autostash) frozen diff --name-only HEAD ;;
      --rebase* | -r) verb=rebase ;;
      *) others="$others $(commit "$word")" ;;
    esac
  done
  case $others in *[!\ ]*) ;; *) others=$(commit '@{upstream}') ;; esac
  for other in $others; do
    frozen diff --name-only "HEAD...$other"
    [ "$verb" != rebase ] || frozen log --format= --name-only "$other..HEAD"
  done
}

# Prints the frozen files that `git stash` would write. A line that starts with + can be left out of it.
stashing() {
  case $1 in
    pop | apply)
      for word in 'stash@{0}' "$@"; do
        case $word in [0-9]*) stash="stash@{$word}" ;; stash*) stash=$word ;; esac
      done
      frozen diff --name-only "$stash^" "$stash"
      ;;
    '' | push | -*)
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

# Prints the frozen files that git would write if it ran with these arguments.
would_write() {
  while :; do
    case $1 in
      -C) cd "$2" 2>/dev/null || return ;;
      -c) ;;
      --git-dir* | --work-tree*) return ;;
      -*) shift && continue ;;
      *) break ;;
    esac
    shift 2 || return
  done
  # Every shell that can be /bin/sh has -ef.
  # shellcheck disable=SC3013
  [ "$("$git" rev-parse --show-toplevel 2>/dev/null)" -ef WORK_TREE ] || return
  verb=$1
  shift
  case $verb in
    checkout | switch) moving "$@" ;;
    reset) case " $* " in *' --hard '* | *' --merge '* | *' --keep '*) moving "$@" ;; esac ;;
    merge | rebase) joining "$verb" "$@" ;;
    pull)
      for word; do
        shift
        case $word in --rebase* | -r) verb=rebase ;; -*) ;; *) set -- "$@" "$word" ;; esac
      done
      "$git" fetch --quiet "$@" >/dev/null 2>&1 </dev/null && joining "$verb" FETCH_HEAD
      ;;
    cherry-pick | revert)
      for word; do
        case $word in -*) ;; *) frozen log --no-walk --format= --name-only "$word" ;; esac
      done
      ;;
    stash) stashing "$@" ;;
  esac
}

case " $* " in
  *' checkout '* | *' switch '* | *' reset '* | *' merge '* | *' rebase '* | *' pull '* | *' cherry-pick '* | *' revert '* | *' stash '*)
    files=$(would_write "$@" | sort -u)
    ;;
  *) files= ;;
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
    ;;
  *)
    echo "toolgate: git did not run, because it would change files that programs on the host obey:" >&2
    echo "$files" | sed 's/^/  /' >&2
    echo "These are read-only here. The user can run this command outside, or allow it with --unfreeze PATH." >&2
    exit 1
    ;;
esac
exec "$git" "$@"
