# Builds $(OUT)/$(NAME).so from the kernels in $(OWN) and those of candle in $(CANDLE). See docs/gpu.md.

NAME := emulator
OWN := ../cuda
CANDLE_KERNELS := affine binary cast fill indexing reduce ternary unary
# FMA contraction is disabled, as the semantics of `__fmul_rn` and `__fadd_rn` require.
CXXFLAGS := -std=c++20 -fPIC -I. -ffp-contract=off -fno-strict-aliasing -fcf-protection=none
CHECKS := -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error
HOST := $(patsubst %.cpp,$(OUT)/%.o,$(wildcard *.cpp))
STAND_INS := $(addprefix $(OUT)/empty/,cuda.h cuda_fp16.h cuda_bf16.h cuda_fp8.h cuda/std/limits)

$(OUT)/$(NAME).so: $(HOST) $(OUT)/$(NAME)-kernels.o $(CANDLE_KERNELS:%=$(OUT)/candle-%.o)
	$(CXX) -shared -Wl,-Bsymbolic $^ -L$(CUDA_HOME)/lib64 -L$(CUDA_HOME)/lib -lcublasLt -o $@

$(HOST): $(OUT)/%.o: %.cpp emulator.h | $(STAND_INS)
	$(CXX) $(CXXFLAGS) -O3 -march=native -Wall -Wextra -isystem $(CUDA_HOME)/include -c $< -o $@

# $(call kernels,FLAGS) compiles the first prerequisite, followed by a list of the kernels in it.
define kernels
	$(CXX) $(CXXFLAGS) $(1) -E -P -x c++ $< > $@.expanded
	grep -oP 'extern "C" inline void +\K\w+' $@.expanded | sed 's/.*/ADD_KERNEL(&)/' > $@.cpp
	$(CXX) $(CXXFLAGS) $(1) $(CHECKS) -fvisibility=hidden -include $(abspath $<) -c $@.cpp -o $@
endef

$(OUT)/$(NAME)-kernels.o: $(OWN)/all.cu $(wildcard $(OWN)/*) device.h emulator.h | $(STAND_INS)
	$(call kernels,-O2 -include device.h)

$(OUT)/candle-%.o: $(CANDLE)/%.cu candle.h device.h emulator.h | $(STAND_INS)
	$(call kernels,-O1 -include candle.h -I$(OUT)/empty)

$(STAND_INS):
	mkdir -p $(@D) && touch $@
