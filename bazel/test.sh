#!/bin/bash
# Builds and tests every Bazel target, then loads the op library in TensorFlow.
# Usage, from the repository's root: bazel/test.sh PYTHON_WITH_TENSORFLOW
set -euo pipefail

python=$(realpath --no-symlinks "$1")
tools=$PWD/.venvs/bazel
rules=$PWD/.venvs/bazel-rules

major_version() { "$1" --version 2>/dev/null | sed -nE 's/^bazel ([0-9]+).*/\1/p'; }

install_bazel() {
  if ! command -v micromamba >/dev/null; then
    echo "test-bazel needs Bazelisk, Bazel 6 or 7, or micromamba to install Bazel with." >&2
    exit 1
  fi
  micromamba create --yes --quiet --prefix "$tools" --channel conda-forge bazel=6
}

# Debian packages the rule sets that Bazel 6 would download. Unpacking them needs no root.
unpack_debian_rules() (
  mkdir -p "$rules/lists/partial" && cd "$rules" || exit
  apt=(apt-get -qq -o Dir::State::Lists="$rules/lists" -o Dir::Cache="$rules")
  "${apt[@]}" update && "${apt[@]}" download bazel-{rules-cc,rules-java,platforms,skylib} || exit
  for package in *.deb; do dpkg-deb --extract "$package" . || exit; done
  rm -rf lists ./*.deb ./*.bin && touch .unpacked
)

flags=(--repo_env=PYTHON_BIN_PATH="$python" --experimental_convenience_symlinks=ignore)
if [[ $(major_version bazel) == [67] ]]; then
  bazel=(bazel)
else
  [[ -x $tools/bin/bazel ]] || install_bazel
  # The helper programs that conda-forge's Bazel unpacks do not find their own libraries.
  bazel=(env JAVA_HOME="$tools/lib/jvm" LD_LIBRARY_PATH="$tools/lib" "$tools/bin/bazel")
  flags+=(--action_env=LD_LIBRARY_PATH)
  if [[ -e $rules/.unpacked ]] || { command -v apt-get >/dev/null && unpack_debian_rules; }; then
    for pair in rules_cc=rules/cc rules_java=rules/java platforms=tools/platforms \
      bazel_skylib=tools/skylib; do
      flags+=(--override_repository="${pair%=*}=$rules/usr/share/bazel/${pair#*=}")
    done
  fi
fi

# Batch mode leaves no server running afterwards.
run() { "${bazel[@]}" --batch --output_user_root="$PWD/build/bazel" "$@"; }

# shellcheck disable=SC2086  # BAZEL_ARGS holds several words.
run test "${flags[@]}" ${BAZEL_ARGS:-} //...
"$python" bazel/check_library.py "$(run info "${flags[@]}" bazel-bin)/_cpu_ops.so"
