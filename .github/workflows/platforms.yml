# Generates libraries on Linux, and tests them natively on Windows and macOS. It has not been run yet.
name: platforms

on:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  generate:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: ./run build && .venv/bin/cmake --install build --prefix "$RUNNER_TEMP/halyard"
      - name: Generate
        run: |
          export PATH=$PWD/.venv/bin:$PATH
          pip install -q "$(grep '^onnx==' requirements/peers.txt)" "$(grep '^pytest==' requirements/peers.txt)"
          for each in windows:Windows:AMD64 macos:Darwin:arm64; do
            IFS=: read -r platform system processor <<<"$each"
            cmake -S tests/cross/library -B "build/$platform" -G Ninja -DCMAKE_PREFIX_PATH="$RUNNER_TEMP/halyard" \
              -DCMAKE_SYSTEM_NAME="$system" -DCMAKE_SYSTEM_PROCESSOR="$processor"
            cmake --build "build/$platform"
            mkdir -p made && cp -r "build/$platform/halyard_t" "made/$platform"
            python -m tests.platforms.toolchains "made/$platform" "$platform"
          done
          mkdir made/include && cp -r /usr/include/{dlpack,fmt,nlohmann} made/include
          cp -r /usr/src/googletest made
      - uses: actions/upload-artifact@v4
        with:
          name: made
          path: made

  test:
    needs: generate
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: windows-2025, platform: windows, c: gcc, cxx: g++}
          - {runner: macos-15, platform: macos, c: clang, cxx: clang++}
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: made
          path: made
      - name: Link two libraries with the system's own compiler, which on Windows is MSVC
        working-directory: made/${{ matrix.platform }}
        run: |
          cmake -S ../../tests/cross/two_libraries -B two -DPREBUILT="$PWD"
          cmake --build two --config Release
          two/two_libraries | tr -d '\r' | diff - ../../tests/cross/two_libraries/printed.txt
      - name: Test every operator
        run: |
          cmake -S tests/cross -B build -G Ninja -DCMAKE_C_COMPILER=${{ matrix.c }} -DCMAKE_CXX_COMPILER=${{ matrix.cxx }} \
            -DPREBUILT="$PWD/made/${{ matrix.platform }}" -DHEADERS="$PWD/made/include" -DGOOGLETEST_SOURCE="$PWD/made/googletest"
          cmake --build build
          build/library_tests '--gtest_filter=-*cuda*:*opencl*:Cuda*:Opencl*'
